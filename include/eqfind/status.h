/* Errors. The library never prints, exits or aborts: a call returns a status and sets an error message. */
#ifndef EQFIND_STATUS_H
#define EQFIND_STATUS_H

#ifdef __cplusplus
#define EQF_API extern "C" __attribute__((visibility("default")))
#else
#define EQF_API __attribute__((visibility("default")))
#endif

typedef enum {
    EQF_OK,
    EQF_BAD_INPUT, /* invalid table, model or dictionary */
    EQF_BAD_CALL,  /* invalid argument or option */
    EQF_NO_MEMORY,
    EQF_IO_ERROR,
    EQF_NUMERICAL, /* divergence or a singular system */
} eqf_status;

/* The message of this thread's last failed call. Valid until its next call into the library. */
EQF_API const char *eqf_error_message(void);

/* Releases text that the library returned through a `char **`. */
EQF_API void eqf_free(void *text);

#endif
