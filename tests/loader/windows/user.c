extern int counter;
int bump(void);

int f(void) {
  int now = bump();
  return now + counter;
}
