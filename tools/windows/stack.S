/* What compilers call to guard the stack, and setjmp. */

#define FUNCTION(name) .def name; .scl 2; .type 32; .endef; .globl name; .p2align 4; name:

// members: __chkstk ___chkstk_ms setjmp __security_check_cookie
  .text
#if defined(MEMBER___chkstk) || defined(MEMBER____chkstk_ms)
#ifdef MEMBER___chkstk
#define PROBE __chkstk
#else
#define PROBE ___chkstk_ms /* MinGW's name */
#endif
/* Windows grows a stack one page at a time, so touch each page of a frame of %rax bytes, from the top down.
   No register changes. */
FUNCTION(PROBE)
  .seh_proc PROBE
  push %rcx
  .seh_stackalloc 8
  push %rax
  .seh_stackalloc 8
  .seh_endprologue
  lea 24(%rsp), %rcx
1:
  cmp $4096, %rax
  jb 2f
  sub $4096, %rcx
  test %rcx, (%rcx)
  sub $4096, %rax
  jmp 1b
2:
  sub %rax, %rcx
  test %rcx, (%rcx)
  mov (%rsp), %rax
  mov 8(%rsp), %rcx
  add $16, %rsp
  ret
  .seh_endproc

#elif defined(MEMBER_setjmp)
/* ucrtbase's takes a second argument that only C compilers know to pass: the frame that longjmp unwinds to.
   With 0, longjmp just restores the registers, as on Linux. */
FUNCTION(setjmp)
  xor %edx, %edx
  jmp *__imp___intrinsic_setjmp(%rip)

#else
/* End the process at once unless %rcx is the stack cookie. The caller's result stays in its registers. */
FUNCTION(__security_check_cookie)
  cmp __security_cookie(%rip), %rcx
  jne 1f
  ret
1:
  mov $2, %ecx /* FAST_FAIL_STACK_COOKIE_CHECK_FAILURE */
  int $0x29
  ud2
#endif
