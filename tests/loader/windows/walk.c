unsigned short RtlCaptureStackBackTrace(unsigned, unsigned, void **, void *);

__attribute__((noinline)) int inner(void **frames) {
  volatile char room[300];
  room[0] = 0;
  return RtlCaptureStackBackTrace(0, 9, frames, 0) + room[0];
}

int outer(void **frames) {
  volatile int kept = 0;
  return inner(frames) + kept;
}
