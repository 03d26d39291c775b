/* A GStreamer plugin of version 1.0.0, with one element. It declares what it uses, so it needs no headers. */
#include <stddef.h>

extern size_t gst_bin_get_type(void);
extern int gst_element_register(void *plugin, const char *name, unsigned rank, size_t type);

static int init(void *plugin) { return gst_element_register(plugin, "oldsrc", 0, gst_bin_get_type()); }

static const struct {
    int major, minor;
    const char *name, *description;
    int (*init)(void *);
    const char *version, *license, *source, *package, *origin, *date;
    void *reserved[4];
} description = {1, 14, "old", "A stand-in", init, "1.0.0", "MIT/X11", "diffssr", "diffssr", "tests"};

const void *gst_plugin_old_get_desc(void) { return &description; }
