class StackStormBaseException(Exception):
    pass
