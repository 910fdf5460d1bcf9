// The C interface of pdc's runtime. cbindgen writes this file: see tools/c/src/header.rs.
//
// A function that can fail returns NULL, or an error for the caller to free. After an error, a
// handle that it would have given is NULL. Every function may be called from any thread.
//
// A NULL where a pointer is needed is an error, unless it points at no elements. Any other pointer
// must be valid, and a string must end with a zero byte. No function keeps a pointer to your memory.
//
// Later releases keep these structs and functions as they are, and only add others.

#ifndef PDC_H
#define PDC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A flag for loading: do not compare the weights with their checksum. They are then not read until
// a run needs them, and damaged ones give wrong answers.
#define PDC_LOAD_SKIP_WEIGHTS_CHECK 1

// What went wrong. Later releases may add codes.
typedef enum PdcCode {
  // A pointer is NULL or misaligned, or a tensor's fields disagree.
  PDC_CODE_ARGUMENT = 1,
  // The artifact's file cannot be read.
  PDC_CODE_FILE = 2,
  // The bytes are no artifact, are damaged, or need a newer pdc, custom operators or workers.
  PDC_CODE_ARTIFACT = 3,
  // This machine cannot run the artifact.
  PDC_CODE_MACHINE = 4,
  // A name is unknown, repeated or missing.
  PDC_CODE_NAME = 5,
  // The types, sizes, offsets or elements of the inputs do not suit the model.
  PDC_CODE_INPUT = 6,
  // The system, or the session's limit, refused memory.
  PDC_CODE_MEMORY = 7,
  // `pdc_session_cancel` stopped the run.
  PDC_CODE_CANCELLED = 8,
  // A fault in pdc. Free the session that it happened in.
  PDC_CODE_INTERNAL = 9,
  // An earlier run failed while it was updating the session's states. Reset the session.
  PDC_CODE_STATE = 10,
} PdcCode;

// A compiled model. Any number of threads may run it at once.
typedef struct PdcModel PdcModel;

// The tensors that a run gave.
typedef struct PdcOutputs PdcOutputs;

// One caller's states, random keys and working memory. Calls that overlap take turns, so the child
// of a `fork` must leave alone any session that another thread was using at that moment.
typedef struct PdcSession PdcSession;

// Why a call failed.
typedef struct PdcError {
  // The kind of failure.
  enum PdcCode code;
  // The cause, in UTF-8. It lives as long as the error.
  const char *message;
} PdcError;

// The type of a tensor's elements: one of the `PDC_TYPE_` constants.
typedef uint32_t PdcType;

// An input or an output of a model.
typedef struct PdcTensorInfo {
  // Its name in the model.
  const char *name;
  // The type of its elements.
  PdcType dtype;
  // The number of axes.
  size_t rank;
  // The size of each axis, or -1 if that differs from run to run.
  const int64_t *shape;
  // Its levels of offsets, which are listed too: as `NAME.lod0`, `NAME.lod1` and so on.
  size_t levels;
  // Whether it is an input that a run may leave out.
  bool optional;
} PdcTensorInfo;

// One level of a ragged tensor.
typedef struct PdcOffsets {
  // Where each sequence starts, and then where the last one ends.
  const int64_t *data;
  // One more than the number of sequences.
  size_t count;
} PdcOffsets;

// A named tensor that owns nothing. A dense one leaves the last two fields zero.
typedef struct PdcTensor {
  // Its name in the model.
  const char *name;
  // The type of its elements.
  PdcType dtype;
  // The number of axes.
  size_t rank;
  // The size of each axis.
  const size_t *shape;
  // The elements, in row-major order and aligned for their type. A run reads them in place.
  const void *data;
  // The length of `data`, which must be what the type and the shape call for.
  size_t bytes;
  // The number of levels of offsets.
  size_t levels;
  // The levels, outermost first. The last one divides the first axis.
  const struct PdcOffsets *offsets;
} PdcTensor;

// One byte, 0 or 1.
#define PDC_TYPE_BOOL 1

// `int8_t`
#define PDC_TYPE_I8 2

// `int16_t`
#define PDC_TYPE_I16 3

// `int32_t`
#define PDC_TYPE_I32 4

// `int64_t`
#define PDC_TYPE_I64 5

// `uint8_t`
#define PDC_TYPE_U8 6

// `uint16_t`
#define PDC_TYPE_U16 7

// `uint32_t`
#define PDC_TYPE_U32 8

// `uint64_t`
#define PDC_TYPE_U64 9

// IEEE 754's binary16.
#define PDC_TYPE_F16 10

// The upper half of a `float`.
#define PDC_TYPE_BF16 11

// `float`
#define PDC_TYPE_F32 12

// `double`
#define PDC_TYPE_F64 13

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Frees an error. NULL is ignored.
void pdc_error_free(struct PdcError *error);

// Maps a `.pdc` file, and checks it and its weights. That check and each run may use `threads`
// threads, counting the caller's: 1 starts none, and 0 means one for each CPU.
//
// An artifact is native code, so load only those that you trust. While it is loaded, replace the
// file only by renaming another over it.
struct PdcError *pdc_model_load(const char *path, size_t threads, struct PdcModel **model);

// Like `pdc_model_load`, with `PDC_LOAD_` flags.
struct PdcError *pdc_model_load_with(const char *path,
                                     size_t threads,
                                     uint32_t flags,
                                     struct PdcModel **model);

// Like `pdc_model_load`, for an artifact in memory, which it copies.
struct PdcError *pdc_model_from_bytes(const void *artifact,
                                      size_t bytes,
                                      size_t threads,
                                      struct PdcModel **model);

// Like `pdc_model_from_bytes`, with `PDC_LOAD_` flags.
struct PdcError *pdc_model_from_bytes_with(const void *artifact,
                                           size_t bytes,
                                           size_t threads,
                                           uint32_t flags,
                                           struct PdcModel **model);

// Like `pdc_model_load`, for the symbol of an object file from `pdc compile --emit object`, which
// is declared as in `extern const char digits_pdc[];`. It makes no page executable.
struct PdcError *pdc_model_from_linked(const void *symbol, size_t threads, struct PdcModel **model);

// Like `pdc_model_from_linked`, with `PDC_LOAD_` flags.
struct PdcError *pdc_model_from_linked_with(const void *symbol,
                                            size_t threads,
                                            uint32_t flags,
                                            struct PdcModel **model);

// Lists what a run takes. The list lives as long as the model.
struct PdcError *pdc_model_inputs(const struct PdcModel *model,
                                  const struct PdcTensorInfo **infos,
                                  size_t *count);

// Lists what a run gives. The list lives as long as the model.
struct PdcError *pdc_model_outputs(const struct PdcModel *model,
                                   const struct PdcTensorInfo **infos,
                                   size_t *count);

// Runs the model on `count` inputs, in any order. Its states start from their initial values.
struct PdcError *pdc_model_run(const struct PdcModel *model,
                               const struct PdcTensor *inputs,
                               size_t count,
                               struct PdcOutputs **outputs);

// Frees a model that no call is using. Its sessions and outputs stay usable. NULL is ignored.
void pdc_model_free(struct PdcModel *model);

// Describes the named output in `tensor`, whose name is then `name` itself. Its other pointers
// live as long as `outputs`. Under another name, it can be the input of another run.
struct PdcError *pdc_outputs_get(const struct PdcOutputs *outputs,
                                 const char *name,
                                 struct PdcTensor *tensor);

// Frees the outputs of a run. NULL is ignored.
void pdc_outputs_free(struct PdcOutputs *outputs);

// Starts a session, with initial states and the seed 0. It shares the model's threads.
struct PdcError *pdc_session_new(const struct PdcModel *model, struct PdcSession **session);

// Like `pdc_model_run`, but the states carry over from one run to the next.
//
// A run that fails leaves them as they were, unless it had begun to write over them. Later runs then
// fail with `PDC_CODE_STATE` until `pdc_session_reset`.
struct PdcError *pdc_session_run(struct PdcSession *session,
                                 const struct PdcTensor *inputs,
                                 size_t count,
                                 struct PdcOutputs **outputs);

// Puts the states back to their initial values.
struct PdcError *pdc_session_reset(struct PdcSession *session);

// Restarts the random operators from a seed.
struct PdcError *pdc_session_set_seed(struct PdcSession *session, uint64_t seed);

// Makes a run fail rather than hold more than `bytes`, not counting inputs and weights.
struct PdcError *pdc_session_set_memory_limit(struct PdcSession *session, size_t bytes);

// Stops the run in progress, or else the next, at a kernel launch or a branch. It does not wait.
struct PdcError *pdc_session_cancel(struct PdcSession *session);

// Withdraws a `pdc_session_cancel` that has stopped no run, such as a timeout that came too late.
struct PdcError *pdc_session_clear_cancel(struct PdcSession *session);

// Frees a session that no call is using. NULL is ignored.
void pdc_session_free(struct PdcSession *session);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* PDC_H */
