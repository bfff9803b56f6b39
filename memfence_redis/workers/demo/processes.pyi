from workers.demo.processes import *
