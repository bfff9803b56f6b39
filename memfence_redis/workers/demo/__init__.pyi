from workers.demo import *
