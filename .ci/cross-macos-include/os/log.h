/* Just enough of <os/log.h> for the oslog crate's C file to compile without Apple's SDK.
 * The macros log nothing, which is one reason why the binary built with this is never shipped. */

#include <stdint.h>

typedef struct os_log_s *os_log_t;
typedef uint8_t os_log_type_t;

extern struct os_log_s _os_log_default;
#define OS_LOG_DEFAULT (&_os_log_default)

#define os_log(log, format, text) ((void)(log), (void)(text))
#define os_log_debug os_log
#define os_log_info os_log
#define os_log_error os_log
#define os_log_fault os_log
#define os_log_with_type(log, type, format, text) ((void)(type), os_log(log, format, text))
