from workers.demo.runner import *
