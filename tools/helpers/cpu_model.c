/* What __builtin_cpu_supports, __builtin_cpu_is and multiversioned functions read.
   The numbers of features, types and subtypes are fixed by gcc's and clang's output. */

#include "routine.h"

#ifdef __x86_64__

struct { u32 vendor, type, subtype, features; } __cpu_model;
u32 __cpu_features2[3]; /* features 32 and up */

/* The words that cpuid gives, named for their leaf (and subleaf) and register. X stands for 0x8000000. */
enum {
  ECX_1, EDX_1, EAX_7, EBX_7, ECX_7, EDX_7, EAX_7_1, EDX_7_1, EAX_D_1, EBX_14, EBX_19, EAX_1E_1, EBX_24,
  ECX_X1, EDX_X1, EBX_X8, EAX_X21, WORDS,
};
enum { EAX, EBX, ECX, EDX };
static const struct { u32 leaf; u8 subleaf, reg; } SOURCES[WORDS] = {
    {1, 0, ECX}, {1, 0, EDX}, {7, 0, EAX}, {7, 0, EBX}, {7, 0, ECX}, {7, 0, EDX}, {7, 1, EAX}, {7, 1, EDX},
    {0xd, 1, EAX}, {0x14, 0, EBX}, {0x19, 0, EBX}, {0x1e, 1, EAX}, {0x24, 0, EBX},
    {0x80000001, 0, ECX}, {0x80000001, 0, EDX}, {0x80000008, 0, EBX}, {0x80000021, 0, EAX},
};

/* A feature counts only if the system saves its registers: these bits must be set in XCR0. */
enum { YMM = 0x6, ZMM = 0xe6, TILES = 0x60000, APX_REGISTERS = 0x80000 };

enum {
  CMOV, MMX, POPCNT, SSE, SSE2, SSE3, SSSE3, SSE4_1, SSE4_2, AVX, AVX2, SSE4A, FMA4, XOP, FMA, AVX512F,
  BMI, BMI2, AES, PCLMUL, AVX512VL, AVX512BW, AVX512DQ, AVX512CD, AVX512ER, AVX512PF, AVX512VBMI, AVX512IFMA,
  AVX5124VNNIW, AVX5124FMAPS, AVX512VPOPCNTDQ, AVX512VBMI2, GFNI, VPCLMULQDQ, AVX512VNNI, AVX512BITALG, AVX512BF16,
  AVX512VP2INTERSECT, AMD_3DNOW, AMD_3DNOWP, ADX, ABM, CLDEMOTE, CLFLUSHOPT, CLWB, CLZERO, CMPXCHG16B, CMPXCHG8B,
  ENQCMD, F16C, FSGSBASE, FXSAVE, HLE, IBT, LAHF_LM, LM, LWP, LZCNT, MOVBE, MOVDIR64B, MOVDIRI, MWAITX, OSXSAVE,
  PCONFIG, PKU, PREFETCHWT1, PRFCHW, PTWRITE, RDPID, RDRND, RDSEED, RTM, SERIALIZE, SGX, SHA, SHSTK, TBM, TSXLDTRK,
  VAES, WAITPKG, WBNOINVD, XSAVE, XSAVEC, XSAVEOPT, XSAVES, AMX_TILE, AMX_INT8, AMX_BF16, UINTR, HRESET, KL, AESKLE,
  WIDEKL, AVXVNNI, AVX512FP16, LEVEL_1, LEVEL_2, LEVEL_3, LEVEL_4, AVXIFMA, AVXVNNIINT8, AVXNECONVERT, CMPCCXADD,
  AMX_FP16, PREFETCHI, RAOINT, AMX_COMPLEX, AVXVNNIINT16, SM3, SHA512, SM4, APX_F, USER_MSR,
  AVX10_1 = 114, AVX10_2 = 116, AMX_AVX512, AMX_TF32, AMX_FP8 = 120, MOVRS, AMX_MOVRS, AVX512BMM,
};

static const struct { u8 feature, word, bit; u32 state; } FEATURES[] = {
    {SSE3, ECX_1, 0}, {PCLMUL, ECX_1, 1}, {SSSE3, ECX_1, 9}, {FMA, ECX_1, 12, YMM}, {CMPXCHG16B, ECX_1, 13},
    {SSE4_1, ECX_1, 19}, {SSE4_2, ECX_1, 20}, {MOVBE, ECX_1, 22}, {POPCNT, ECX_1, 23}, {AES, ECX_1, 25},
    {XSAVE, ECX_1, 26}, {OSXSAVE, ECX_1, 27}, {AVX, ECX_1, 28, YMM}, {F16C, ECX_1, 29, YMM}, {RDRND, ECX_1, 30},

    {CMPXCHG8B, EDX_1, 8}, {CMOV, EDX_1, 15}, {MMX, EDX_1, 23}, {FXSAVE, EDX_1, 24}, {SSE, EDX_1, 25},
    {SSE2, EDX_1, 26},

    {FSGSBASE, EBX_7, 0}, {SGX, EBX_7, 2}, {BMI, EBX_7, 3}, {HLE, EBX_7, 4}, {AVX2, EBX_7, 5, YMM}, {BMI2, EBX_7, 8},
    {RTM, EBX_7, 11}, {AVX512F, EBX_7, 16, ZMM}, {AVX512DQ, EBX_7, 17, ZMM}, {RDSEED, EBX_7, 18}, {ADX, EBX_7, 19},
    {AVX512IFMA, EBX_7, 21, ZMM}, {CLFLUSHOPT, EBX_7, 23}, {CLWB, EBX_7, 24}, {AVX512PF, EBX_7, 26, ZMM},
    {AVX512ER, EBX_7, 27, ZMM}, {AVX512CD, EBX_7, 28, ZMM}, {SHA, EBX_7, 29}, {AVX512BW, EBX_7, 30, ZMM},
    {AVX512VL, EBX_7, 31, ZMM},

    {PREFETCHWT1, ECX_7, 0}, {AVX512VBMI, ECX_7, 1, ZMM}, {PKU, ECX_7, 4}, {WAITPKG, ECX_7, 5},
    {AVX512VBMI2, ECX_7, 6, ZMM}, {SHSTK, ECX_7, 7}, {GFNI, ECX_7, 8}, {VAES, ECX_7, 9, YMM},
    {VPCLMULQDQ, ECX_7, 10, YMM}, {AVX512VNNI, ECX_7, 11, ZMM}, {AVX512BITALG, ECX_7, 12, ZMM},
    {AVX512VPOPCNTDQ, ECX_7, 14, ZMM}, {RDPID, ECX_7, 22}, {KL, ECX_7, 23}, {CLDEMOTE, ECX_7, 25},
    {MOVDIRI, ECX_7, 27}, {MOVDIR64B, ECX_7, 28}, {ENQCMD, ECX_7, 29},

    {AVX5124VNNIW, EDX_7, 2, ZMM}, {AVX5124FMAPS, EDX_7, 3, ZMM}, {UINTR, EDX_7, 5},
    {AVX512VP2INTERSECT, EDX_7, 8, ZMM}, {SERIALIZE, EDX_7, 14}, {TSXLDTRK, EDX_7, 16}, {PCONFIG, EDX_7, 18},
    {IBT, EDX_7, 20}, {AMX_BF16, EDX_7, 22, TILES}, {AVX512FP16, EDX_7, 23, ZMM}, {AMX_TILE, EDX_7, 24, TILES},
    {AMX_INT8, EDX_7, 25, TILES},

    {SHA512, EAX_7_1, 0, YMM}, {SM3, EAX_7_1, 1, YMM}, {SM4, EAX_7_1, 2, YMM}, {RAOINT, EAX_7_1, 3},
    {AVXVNNI, EAX_7_1, 4, YMM}, {AVX512BF16, EAX_7_1, 5, ZMM}, {CMPCCXADD, EAX_7_1, 7}, {AMX_FP16, EAX_7_1, 21, TILES},
    {HRESET, EAX_7_1, 22}, {AVXIFMA, EAX_7_1, 23, YMM}, {MOVRS, EAX_7_1, 31},

    {AVXVNNIINT8, EDX_7_1, 4, YMM}, {AVXNECONVERT, EDX_7_1, 5, YMM}, {AMX_COMPLEX, EDX_7_1, 8, TILES},
    {AVXVNNIINT16, EDX_7_1, 10, YMM}, {PREFETCHI, EDX_7_1, 14}, {USER_MSR, EDX_7_1, 15},
    {AVX10_1, EDX_7_1, 19, ZMM}, {APX_F, EDX_7_1, 21, APX_REGISTERS},

    {XSAVEOPT, EAX_D_1, 0}, {XSAVEC, EAX_D_1, 1}, {XSAVES, EAX_D_1, 3}, {PTWRITE, EBX_14, 4},
    {AESKLE, EBX_19, 0}, {WIDEKL, EBX_19, 2},
    {AMX_FP8, EAX_1E_1, 4, TILES}, {AMX_TF32, EAX_1E_1, 6, TILES}, {AMX_AVX512, EAX_1E_1, 7, TILES},
    {AMX_MOVRS, EAX_1E_1, 8, TILES},

    {LAHF_LM, ECX_X1, 0}, {ABM, ECX_X1, 5}, {LZCNT, ECX_X1, 5}, {SSE4A, ECX_X1, 6}, {PRFCHW, ECX_X1, 8},
    {XOP, ECX_X1, 11, YMM}, {LWP, ECX_X1, 15}, {FMA4, ECX_X1, 16, YMM}, {TBM, ECX_X1, 21}, {MWAITX, ECX_X1, 29},
    {LM, EDX_X1, 29}, {AMD_3DNOWP, EDX_X1, 30}, {AMD_3DNOW, EDX_X1, 31}, {CLZERO, EBX_X8, 0}, {WBNOINVD, EBX_X8, 9},
    {PREFETCHI, EAX_X21, 20}, {AVX512BMM, EAX_X21, 23, ZMM},
};

/* The psABI's levels, x86-64 to x86-64-v4. Each needs the one before. The newest features imply the rest. */
#define BIT(feature) ((u128)1 << (feature))
static const u128 LEVELS[] = {
    BIT(LM) | BIT(SSE2),
    BIT(CMPXCHG16B) | BIT(LAHF_LM) | BIT(POPCNT) | BIT(SSE4_2),
    BIT(AVX2) | BIT(BMI) | BIT(BMI2) | BIT(F16C) | BIT(FMA) | BIT(LZCNT) | BIT(MOVBE),
    BIT(AVX512BW) | BIT(AVX512CD) | BIT(AVX512DQ) | BIT(AVX512VL),
};

enum { INTEL = 1, AMD, ZHAOXIN, HYGON, OTHER_VENDOR };
enum {
  BONNELL = 1, CORE2, COREI7, FAMILY_10H, FAMILY_15H, SILVERMONT, KNL, BTVER1, BTVER2, FAMILY_17H, KNM, GOLDMONT,
  GOLDMONT_PLUS, TREMONT, FAMILY_19H, FAMILY_7H, SIERRAFOREST, GRANDRIDGE, CLEARWATERFOREST, FAMILY_1AH, FAMILY_18H,
};
enum {
  NEHALEM = 1, WESTMERE, SANDYBRIDGE, BARCELONA, SHANGHAI, ISTANBUL, BDVER1, BDVER2, BDVER3, BDVER4, ZNVER1,
  IVYBRIDGE, HASWELL, BROADWELL, SKYLAKE, SKYLAKE_AVX512, CANNONLAKE, ICELAKE_CLIENT, ICELAKE_SERVER, ZNVER2,
  CASCADELAKE, TIGERLAKE, COOPERLAKE, SAPPHIRERAPIDS, ALDERLAKE, ZNVER3, ROCKETLAKE, LUJIAZUI, ZNVER4, GRANITERAPIDS,
  GRANITERAPIDS_D, ARROWLAKE, ARROWLAKE_S, PANTHERLAKE, YONGFENG, ZNVER5, SHIJIDADAO, DIAMONDRAPIDS, NOVALAKE, ZNVER6,
  C86_4G_M4, C86_4G_M6, C86_4G_M7, C86_4G_M8,
};

/* The first row that matches wins. `feature` tells apart processors that share their model numbers. */
static const struct { u8 type, subtype, models[10], feature; } INTEL_FAMILY_6[] = {
    {BONNELL, 0, {0x1c, 0x26}}, {SILVERMONT, 0, {0x37, 0x4a, 0x4c, 0x4d, 0x5a, 0x5d, 0x75}},
    {GOLDMONT, 0, {0x5c, 0x5f}}, {GOLDMONT_PLUS, 0, {0x7a}}, {TREMONT, 0, {0x86, 0x8a, 0x96, 0x9c}},
    {SIERRAFOREST, 0, {0xaf}}, {GRANDRIDGE, 0, {0xb6}}, {CLEARWATERFOREST, 0, {0xdd}},
    {KNL, 0, {0x57}}, {KNM, 0, {0x85}}, {CORE2, 0, {0x0f, 0x17, 0x1d}},
    {COREI7, NEHALEM, {0x1a, 0x1e, 0x1f, 0x2e}}, {COREI7, WESTMERE, {0x25, 0x2c, 0x2f}},
    {COREI7, SANDYBRIDGE, {0x2a, 0x2d}}, {COREI7, IVYBRIDGE, {0x3a, 0x3e}},
    {COREI7, HASWELL, {0x3c, 0x3f, 0x45, 0x46}}, {COREI7, BROADWELL, {0x3d, 0x47, 0x4f, 0x56}},
    {COREI7, SKYLAKE, {0x4e, 0x5e, 0x8e, 0x9e, 0xa5, 0xa6}}, {COREI7, ROCKETLAKE, {0xa7}},
    {COREI7, COOPERLAKE, {0x55}, AVX512BF16}, {COREI7, CASCADELAKE, {0x55}, AVX512VNNI},
    {COREI7, SKYLAKE_AVX512, {0x55}}, {COREI7, CANNONLAKE, {0x66}},
    {COREI7, ICELAKE_CLIENT, {0x7d, 0x7e, 0x9d}}, {COREI7, ICELAKE_SERVER, {0x6a, 0x6c}},
    {COREI7, TIGERLAKE, {0x8c, 0x8d}}, {COREI7, ALDERLAKE, {0x97, 0x9a, 0xaa, 0xac, 0xb7, 0xba, 0xbe, 0xbf}},
    {COREI7, SAPPHIRERAPIDS, {0x8f, 0xcf}}, {COREI7, GRANITERAPIDS, {0xad}}, {COREI7, GRANITERAPIDS_D, {0xae}},
    {COREI7, ARROWLAKE, {0xb5, 0xc5}}, {COREI7, ARROWLAKE_S, {0xbd, 0xc6}}, {COREI7, PANTHERLAKE, {0xcc, 0xd5}},
};
static const struct { u8 vendor, family, first_model, last_model, type, subtype, feature; } OTHER_FAMILIES[] = {
    {INTEL, 0x12, 1, 1, COREI7, NOVALAKE}, {INTEL, 0x12, 3, 3, COREI7, NOVALAKE},
    {INTEL, 0x13, 1, 1, COREI7, DIAMONDRAPIDS},

    {AMD, 0x10, 2, 2, FAMILY_10H, BARCELONA}, {AMD, 0x10, 4, 4, FAMILY_10H, SHANGHAI},
    {AMD, 0x10, 8, 8, FAMILY_10H, ISTANBUL}, {AMD, 0x10, 0, 0xff, FAMILY_10H},
    {AMD, 0x14, 0, 0xff, BTVER1}, {AMD, 0x16, 0, 0xff, BTVER2},
    {AMD, 0x15, 2, 2, FAMILY_15H, BDVER2}, {AMD, 0x15, 0, 0x0f, FAMILY_15H, BDVER1},
    {AMD, 0x15, 0x10, 0x2f, FAMILY_15H, BDVER2}, {AMD, 0x15, 0x30, 0x4f, FAMILY_15H, BDVER3},
    {AMD, 0x15, 0x50, 0xff, FAMILY_15H, BDVER4},
    {AMD, 0x17, 0x20, 0x2f, FAMILY_17H, ZNVER2, CLWB}, {AMD, 0x17, 0, 0x2f, FAMILY_17H, ZNVER1},
    {AMD, 0x17, 0x30, 0xff, FAMILY_17H, ZNVER2},
    {AMD, 0x19, 0x10, 0x1f, FAMILY_19H, ZNVER4}, {AMD, 0x19, 0x60, 0xaf, FAMILY_19H, ZNVER4},
    {AMD, 0x19, 0x20, 0xff, FAMILY_19H, ZNVER4, AVX512F}, {AMD, 0x19, 0, 0xff, FAMILY_19H, ZNVER3},
    {AMD, 0x1a, 0x50, 0x5f, FAMILY_1AH, ZNVER6}, {AMD, 0x1a, 0x80, 0xcf, FAMILY_1AH, ZNVER6},
    {AMD, 0x1a, 0xd8, 0xe7, FAMILY_1AH, ZNVER6}, {AMD, 0x1a, 0, 0xff, FAMILY_1AH, ZNVER5},

    {ZHAOXIN, 7, 0x3b, 0x3b, FAMILY_7H, LUJIAZUI}, {ZHAOXIN, 7, 0x5b, 0x5b, FAMILY_7H, YONGFENG},
    {ZHAOXIN, 7, 0x6b, 0xff, FAMILY_7H, SHIJIDADAO}, {ZHAOXIN, 7, 0, 0xff, FAMILY_7H},

    {HYGON, 0x18, 4, 4, FAMILY_18H, C86_4G_M4}, {HYGON, 0x18, 6, 6, FAMILY_18H, C86_4G_M6},
    {HYGON, 0x18, 7, 7, FAMILY_18H, C86_4G_M7}, {HYGON, 0x18, 8, 8, FAMILY_18H, C86_4G_M8},
    {HYGON, 0x18, 0, 0xff, FAMILY_18H},
};

#define FOR_EACH(row, table) for (__typeof__(&table[0]) row = table; row < table + sizeof table / sizeof *table; row++)

static u32 cpuid(u32 leaf, u32 subleaf, int reg) {
  u32 out[4];
  __asm__("cpuid" : "=a"(out[EAX]), "=b"(out[EBX]), "=c"(out[ECX]), "=d"(out[EDX]) : "a"(leaf), "c"(subleaf));
  return out[reg];
}

static u128 read_features(void) {
  u32 words[WORDS], saved_state = 0, last_leaf[2] = {cpuid(0, 0, EAX), cpuid(0x80000000, 0, EAX)};
  for (int word = 0; word < WORDS; word++) {
    u32 leaf = SOURCES[word].leaf;
    u32 subleaf = SOURCES[word].subleaf;
    int exists = leaf <= last_leaf[leaf >> 31] && (leaf != 7 || !subleaf || subleaf <= words[EAX_7]);
    words[word] = exists ? cpuid(leaf, subleaf, SOURCES[word].reg) : 0;
  }
  if (words[ECX_1] >> 27 & 1) __asm__ volatile("xgetbv" : "=a"(saved_state) : "c"(0) : "edx");

  u128 features = 0;
  FOR_EACH(row, FEATURES)
    if (words[row->word] >> row->bit & 1 && !(row->state & ~saved_state)) features |= BIT(row->feature);
  if (!(features & BIT(AESKLE))) features &= ~(BIT(KL) | BIT(WIDEKL)); /* the system has not enabled Key Locker */
  if (!words[EBX_24]) features &= ~BIT(AVX10_1);
  if (features & BIT(AVX10_1) && (u8)words[EBX_24] >= 2) features |= BIT(AVX10_2);
  for (int level = 0; level < 4 && !(LEVELS[level] & ~features); level++) features |= BIT(LEVEL_1 + level);
  return features;
}

static u32 read_vendor(void) {
  switch (cpuid(0, 0, EBX)) { /* the first four letters of its name, backwards */
    case 'uneG': return INTEL;
    case 'htuA': return AMD;
    case 'tneC': case 'hS  ': return ZHAOXIN;
    case 'ogyH': return HYGON;
  }
  return OTHER_VENDOR;
}

static void identify(u32 vendor, u128 features) {
  u32 signature = cpuid(1, 0, EAX), family = signature >> 8 & 15;
  u32 model = (signature >> 4 & 15) | (signature >> 12 & 0xf0);
  if (family == 15) family += signature >> 20 & 0xff;

  FOR_EACH(row, INTEL_FAMILY_6)
    for (const u8 *known = row->models; *known; known++)
      if (vendor == INTEL && family == 6 && *known == model && features & BIT(row->feature)) {
        __cpu_model.type = row->type, __cpu_model.subtype = row->subtype;
        return;
      }
  FOR_EACH(row, OTHER_FAMILIES)
    if (vendor == row->vendor && family == row->family && row->first_model <= model && model <= row->last_model &&
        features & BIT(row->feature)) {
      __cpu_model.type = row->type, __cpu_model.subtype = row->subtype;
      return;
    }
}

/* An ifunc's resolver runs before any constructor, and calls this itself. */
__attribute__((constructor(90))) int __cpu_indicator_init(void) {
  if (__cpu_model.vendor) return 0;
  u128 features = read_features();
  u32 vendor = read_vendor();
  identify(vendor, features);
  __cpu_model.features = features;
  for (int word = 0; word < 3; word++) __cpu_features2[word] = features >> (32 + 32 * word);
  __atomic_store_n(&__cpu_model.vendor, vendor, __ATOMIC_RELEASE); /* last: it says that the rest is filled in */
  return 0;
}

#endif
