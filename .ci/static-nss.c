/* Linked into the static Linux binary by .ci/package.
 *
 * Static glibc loads the shared modules that /etc/nsswitch.conf names, such as systemd and sss, and
 * crashes in them. This limits its lookups to the two services that are built in. */

#include <nss.h>
#include <stdio.h>
#include <stdlib.h>

#if !__GLIBC_PREREQ(2, 34)
#error "a static build needs glibc 2.34 or later, which has the files and dns services built in"
#endif

__attribute__((constructor)) static void use_built_in_services(void) {
    if (__nss_configure_lookup("passwd", "files") != 0 ||
        __nss_configure_lookup("hosts", "files dns") != 0) {
        fputs("error: cannot set up the lookup of users and hosts\n", stderr);
        exit(125);
    }
}
