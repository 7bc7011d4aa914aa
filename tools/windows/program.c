/* Where a program starts. There is one entry point for each of main, wmain, WinMain and wWinMain. */

#include "windows.h"

enum { CONSOLE_APP = 1, GUI_APP = 2, UNEXPANDED_ARGUMENTS = 1, FAILED_TO_START = 255 };
enum { STARTF_USESHOWWINDOW = 1, SW_SHOWDEFAULT = 10 };

typedef struct {
  u8 before[60];
  u32 flags;
  u16 show;
  u8 after[38];
} __attribute__((aligned(8))) StartupInfo;

IMPORTED void _set_app_type(int type);
IMPORTED int _configure_narrow_argv(int mode), _configure_wide_argv(int mode);
IMPORTED int _initialize_narrow_environment(void), _initialize_wide_environment(void);
IMPORTED int *__p___argc(void);
IMPORTED char ***__p___argv(void), **_get_initial_narrow_environment(void), *_get_narrow_winmain_command_line(void);
IMPORTED u16 ***__p___wargv(void), **_get_initial_wide_environment(void), *_get_wide_winmain_command_line(void);
IMPORTED int _seh_filter_exe(unsigned long code, void *information);
IMPORTED NO_RETURN void exit(int status);
IMPORTED NO_RETURN void _exit(int status);
IMPORTED void GetStartupInfoW(StartupInfo *info);

int main(int count, char **arguments, char **environment);
int wmain(int count, u16 **arguments, u16 **environment);
int WinMain(const void *instance, void *previous, char *command_line, int show);
int wWinMain(const void *instance, void *previous, u16 *command_line, int show);

SHARED_PART int how_to_show(void) {
  StartupInfo info;
  GetStartupInfoW(&info);
  return info.flags & STARTF_USESHOWWINDOW ? info.show : SW_SHOWDEFAULT;
}

/* The filter passes a fault on to the handler that signal() has set for it, if there is one. */
#define START(type, width, call)                                                                   \
  _set_app_type(type);                                                                             \
  __try {                                                                                          \
    if (_configure_##width##_argv(UNEXPANDED_ARGUMENTS) || _initialize_##width##_environment() || \
        _crt_atexit(__objsmith_destruct) || !__objsmith_construct())                               \
      _exit(FAILED_TO_START);                                                                      \
    exit(call);                                                                                    \
  } __except (_seh_filter_exe(_exception_code(), _exception_info())) {                             \
    _exit(_exception_code());                                                                      \
  }

// members: mainCRTStartup wmainCRTStartup WinMainCRTStartup wWinMainCRTStartup
#if MEMBER_mainCRTStartup
void mainCRTStartup(void) {
  START(CONSOLE_APP, narrow, main(*__p___argc(), *__p___argv(), _get_initial_narrow_environment()))
}
#elif MEMBER_wmainCRTStartup
void wmainCRTStartup(void) {
  START(CONSOLE_APP, wide, wmain(*__p___argc(), *__p___wargv(), _get_initial_wide_environment()))
}
#elif MEMBER_WinMainCRTStartup
void WinMainCRTStartup(void) {
  START(GUI_APP, narrow, WinMain(__ImageBase, 0, _get_narrow_winmain_command_line(), how_to_show()))
}
#else
void wWinMainCRTStartup(void) {
  START(GUI_APP, wide, wWinMain(__ImageBase, 0, _get_wide_winmain_command_line(), how_to_show()))
}
#endif
