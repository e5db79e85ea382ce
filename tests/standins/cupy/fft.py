"""Only the names, which array-api-compat asks for."""

fft = ifft = fftn = ifftn = rfft = irfft = rfftn = irfftn = hfft = ihfft = None
fftfreq = rfftfreq = fftshift = ifftshift = None
