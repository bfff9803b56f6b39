from workers.languages import *
