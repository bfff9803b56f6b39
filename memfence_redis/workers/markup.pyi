from workers.markup import *
