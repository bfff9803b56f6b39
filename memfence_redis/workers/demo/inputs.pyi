from workers.demo.inputs import *
