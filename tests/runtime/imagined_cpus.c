/* Prints what __cpu_indicator_init finds on processors that do not have to exist. The test replaces each `cpuid` in
   this program with `ud2`, and each `xgetbv` with another invalid instruction; the handler of SIGILL answers them. */

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

extern unsigned __cpu_model[4], __cpu_features2[3];
int __cpu_indicator_init(void);

static struct { const char *vendor; unsigned signature, seed, saved_state, last_leaf, last_subleaf; } cpu = {"GenuineIntel"};

static unsigned mixed(unsigned long value) {
  for (int round = 0; round < 3; round++) value = (value ^ value >> 29) * 0x9e3779b97f4a7c15;
  return value >> 32;
}

/* With no seed, a processor has every feature. Otherwise it has about 7 in 8, or 63 in 64. */
static unsigned word(unsigned long leaf, unsigned subleaf, int reg) {
  unsigned bits = cpu.seed ? 0 : -1, has_subleaves = leaf == 7 || leaf == 0xd || leaf == 0x14 || leaf == 0x1e;
  for (int round = 0; round < 3 + cpu.seed % 2 * 3; round++)
    bits |= mixed(leaf << 32 | cpu.seed << 12 | subleaf * has_subleaves << 8 | reg << 4 | round);
  return bits;
}

static void answer(int signal, siginfo_t *info, void *context) {
  greg_t *regs = ((ucontext_t *)context)->uc_mcontext.gregs;
  unsigned leaf = regs[REG_RAX], subleaf = regs[REG_RCX], out[4];
  if (*(char *)regs[REG_RIP] != 0x0f) {
    regs[REG_RAX] = cpu.saved_state, regs[REG_RDX] = 0, regs[REG_RIP] += 3;
    return;
  }
  for (int reg = 0; reg < 4; reg++) out[reg] = word(leaf, subleaf, reg);
  if (leaf == 0) {
    out[0] = cpu.last_leaf;
    memcpy(out + 1, cpu.vendor, 4), memcpy(out + 3, cpu.vendor + 4, 4), memcpy(out + 2, cpu.vendor + 8, 4);
  }
  if (leaf == 1) out[0] = cpu.signature, out[3] |= 1 << 15; /* every x86-64 has cmov */
  if (leaf == 7 && !subleaf) out[0] = cpu.last_subleaf;
  if (leaf == 0x24) out[1] = 0x70000 | (1 + cpu.seed / 2 % 2); /* the version of AVX10 */
  if (leaf == 0x80000000) out[0] = 0x80000000 + cpu.last_leaf;
  regs[REG_RAX] = out[0], regs[REG_RBX] = out[1], regs[REG_RCX] = out[2], regs[REG_RDX] = out[3], regs[REG_RIP] += 2;
}

/* This comes before the constructor that calls __cpu_indicator_init. */
static void prepare(void) { sigaction(SIGILL, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, 0); }
__attribute__((section(".preinit_array"), used)) static void (*first)(void) = prepare;

static void detect(void) {
  memset(__cpu_model, 0, sizeof __cpu_model), memset(__cpu_features2, 0, sizeof __cpu_features2);
  __cpu_indicator_init();
}

int main(void) {
  const char *vendors[] = {"GenuineIntel", "AuthenticAMD", "CentaurHauls", "  Shanghai  ", "HygonGenuine"};
  unsigned families[][2] = {{0, 6}, {0, 15}, {0, 0x12}, {0, 0x13}, {1, 6}, {1, 0x10}, {1, 0x12}, {1, 0x14}, {1, 0x15},
                            {1, 0x16}, {1, 0x17}, {1, 0x19}, {1, 0x1a}, {2, 7}, {3, 7}, {4, 0x18}};
  cpu.saved_state = -1, cpu.last_leaf = 0x24, cpu.last_subleaf = 1;
  for (int row = 0; row < sizeof families / sizeof *families; row++)
    for (unsigned model = 0, vendor = families[row][0], family = families[row][1]; model < 256; model++) {
      /* Left out: the Xeon Phi, which newer gccs have dropped, and Lakefield, which gcc does not know. */
      if (family == 6 && (model == 0x57 || model == 0x85 || model == 0x8a)) continue;
      cpu.vendor = vendors[vendor];
      cpu.signature = (family > 15 ? family - 15 << 20 | 15 << 8 : family << 8) | model >> 4 << 16 | model % 16 << 4;
      detect();
      printf("model %d %x %x: %d %d %d\n", vendor, family, model, __cpu_model[0], __cpu_model[1], __cpu_model[2]);
    }
  unsigned states[] = {3, 7, 0xe7, 0x600e7, 0x800e7, -1, -1, -1}, leaves[] = {1, 7, 0xd, 0x19, 0x24, 0x24, 0x24};
  for (cpu.seed = 1; cpu.seed <= 2000; cpu.seed++) {
    cpu.vendor = vendors[cpu.seed % 3 == 0], cpu.signature = 0x50650, cpu.last_subleaf = cpu.seed % 5 != 0;
    cpu.saved_state = states[mixed(cpu.seed) % 8], cpu.last_leaf = leaves[cpu.seed % 7];
    detect();
    unsigned *more = __cpu_features2;
    __cpu_model[3] &= ~0x33000000, more[1] &= ~2; /* the Xeon Phi's features */
    more[2] &= ~(1 << 27); /* AVX512BMM, which gcc 16.2 does not read from leaf 0x80000021 as Linux does */
    printf("features %d: %d %08x%08x%08x%08x\n", cpu.seed, __cpu_model[2], more[2], more[1], more[0], __cpu_model[3]);
  }
  return 0;
}
