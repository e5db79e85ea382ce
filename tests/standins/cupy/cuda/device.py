from cupy.cuda import runtime


class Device:
    mem_info = (79 * 2**30, 80 * 2**30)  # free and total

    def __init__(self, device=None):
        self.id, self._before = runtime.getDevice() if device is None else int(device), []

    def __enter__(self):
        self._before.append(runtime.getDevice())
        runtime.setDevice(self.id)
        return self

    def __exit__(self, *error):
        runtime.setDevice(self._before.pop())

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"
