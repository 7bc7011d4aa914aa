/* A program's entry point, which a C compiler takes from crt1.o. The kernel leaves argc and argv on the stack,
   and the dynamic linker leaves its exit handler in a register. This calls

       __libc_start_main(main, argc, argv, __libc_csu_init, __libc_csu_fini, that handler, the stack)

   `main` may lie in a shared library, so it is reached as a call is, through the PLT if need be.
   The unwind table marks this as the outermost frame. */

__attribute__((naked)) void _start(void) {
#ifdef __x86_64__
  __asm__(".cfi_undefined rip\n"
          "xor %ebp, %ebp\n"
          "mov %rdx, %r9\n"
          "pop %rsi\n"
          "mov %rsp, %rdx\n"
          "and $-16, %rsp\n"
          "push %rax\n"
          "push %rsp\n"
          "lea __libc_csu_fini(%rip), %r8\n"
          "lea __libc_csu_init(%rip), %rcx\n"
          "lea main@PLT(%rip), %rdi\n"
          "call __libc_start_main@PLT\n"
          "hlt");
#else
  __asm__(".cfi_undefined x30\n"
          "mov x29, #0\n"
          "mov x30, #0\n"
          "mov x5, x0\n"
          "ldr x1, [sp]\n"
          "add x2, sp, #8\n"
          "mov x6, sp\n"
          "adr x0, 1f\n"
          "adrp x3, __libc_csu_init\n"
          "add x3, x3, :lo12:__libc_csu_init\n"
          "adrp x4, __libc_csu_fini\n"
          "add x4, x4, :lo12:__libc_csu_fini\n"
          "bl __libc_start_main\n"
          "brk #0\n"
          "1: .cfi_same_value x30\n"
          "bti c\n"
          "b main");
#endif
}
