# A static library: each program takes only the objects it uses, so the worker gets no jansson.
tooljail_library(proto)
