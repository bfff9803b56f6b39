from workers.chat.progress import *
