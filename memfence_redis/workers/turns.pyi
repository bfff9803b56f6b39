from workers.turns import *
