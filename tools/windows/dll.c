/* What Windows calls when it loads or unloads a DLL, and when a thread starts or ends. */

#include "windows.h"

enum { DLL_PROCESS_DETACH, DLL_PROCESS_ATTACH };

int DllMain(void *module, unsigned reason, void *reserved);

// members: _DllMainCRTStartup DllMain
#if MEMBER__DllMainCRTStartup
/* If attaching fails, Windows calls again to detach. */
int _DllMainCRTStartup(void *module, unsigned reason, void *reserved) {
  static int is_constructed;
  if (reason == DLL_PROCESS_ATTACH) is_constructed = __objsmith_construct();
  if (!is_constructed) return 0;
  int result = DllMain(module, reason, reserved);
  if (reason == DLL_PROCESS_DETACH) {
    is_constructed = 0;
    __objsmith_destruct();
  }
  return result;
}
#else
int DllMain(void *module, unsigned reason, void *reserved) { return 1; }
#endif
