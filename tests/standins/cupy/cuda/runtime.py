import threading


class _Current(threading.local):
    device = 0


_current = _Current()


def getDeviceCount():
    return 2


def getDevice():
    return _current.device


def setDevice(device):
    if not 0 <= device < getDeviceCount():
        raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
    _current.device = device
