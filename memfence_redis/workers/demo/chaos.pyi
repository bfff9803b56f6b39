from workers.demo.chaos import *
