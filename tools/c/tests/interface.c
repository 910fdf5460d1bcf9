// Tests every function of pdc.h, on examples/baskets.pdir. `run.sh` builds and runs it.

#undef NDEBUG
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pdc.h"

static void expect(int line, PdcError *error, int code, const char *cause) {
  if (error ? (int)error->code != code || !strstr(error->message, cause) : code != 0) {
    fprintf(stderr, "line %d: %d, %s\n", line, error ? (int)error->code : 0,
            error ? error->message : "no error");
    exit(1);
  }
  pdc_error_free(error);
}

#define SUCCEEDS(call) expect(__LINE__, call, 0, "")
#define FAILS(call, code, cause) expect(__LINE__, call, PDC_CODE_##code, cause)

static const int64_t ITEMS[] = {0, 1, 2, 2, 1}, STARTS[] = {0, 2, 2, 5};
static const size_t SHAPE[] = {5};
static const PdcOffsets BASKETS = {STARTS, 4};
static const PdcTensor GOOD = {"items", PDC_TYPE_I64, 1, SHAPE, ITEMS, sizeof ITEMS, 1, &BASKETS};

static void test_signature(const PdcModel *model) {
  const PdcTensorInfo *infos;
  size_t count;
  SUCCEEDS(pdc_model_inputs(model, &infos, &count));
  assert(count == 2 && !strcmp(infos[0].name, "items") && !strcmp(infos[1].name, "items.lod0"));
  assert(infos[0].dtype == PDC_TYPE_I64 && infos[0].levels == 1 && !infos[0].optional);
  assert(infos[0].rank == 1 && infos[0].shape[0] == -1);
  SUCCEEDS(pdc_model_outputs(model, &infos, &count));
  assert(count == 4 && infos[3].dtype == PDC_TYPE_F32 && infos[3].shape[0] == 1);
  FAILS(pdc_model_outputs(model, &infos, NULL), ARGUMENT, "`count` is NULL");
}

static void *test_ragged_output(void *model) {
  PdcOutputs *outputs;
  PdcTensor prices;
  SUCCEEDS(pdc_model_run(model, &GOOD, 1, &outputs));
  SUCCEEDS(pdc_outputs_get(outputs, "prices", &prices));
  const float expected[] = {1.5f, 0.25f, 4, 4, 0.25f};
  assert(prices.dtype == PDC_TYPE_F32 && prices.rank == 1 && prices.shape[0] == 5);
  assert(prices.bytes == sizeof expected && !memcmp(prices.data, expected, sizeof expected));
  assert(prices.levels == 1 && prices.offsets[0].count == 4);
  assert(!memcmp(prices.offsets[0].data, STARTS, sizeof STARTS));
  FAILS(pdc_outputs_get(outputs, "price", &prices), NAME, "no output \"price\"");
  FAILS(pdc_outputs_get(outputs, NULL, &prices), ARGUMENT, "`name` is NULL");
  pdc_outputs_free(outputs);
  return NULL;
}

static void test_threads(PdcModel *model) {
  pthread_t threads[4];
  for (int i = 0; i < 4; i++) assert(!pthread_create(&threads[i], NULL, test_ragged_output, model));
  for (int i = 0; i < 4; i++) assert(!pthread_join(threads[i], NULL));
}

static void test_empty_batch(const PdcModel *model) {
  const size_t no_rows[] = {0};
  const PdcOffsets no_baskets = {STARTS, 1};
  const PdcTensor empty = {"items", PDC_TYPE_I64, 1, no_rows, NULL, 0, 1, &no_baskets};
  PdcOutputs *outputs;
  PdcTensor totals;
  SUCCEEDS(pdc_model_run(model, &empty, 1, &outputs));
  SUCCEEDS(pdc_outputs_get(outputs, "totals", &totals));
  assert(totals.shape[0] == 0 && totals.bytes == 0 && totals.levels == 0);
  pdc_outputs_free(outputs);
}

// Runs the good input with one field changed.
#define REFUSES(change, code, cause)                             \
  do {                                                           \
    PdcTensor bad = GOOD;                                        \
    PdcOutputs *outputs = (PdcOutputs *)&bad;                    \
    bad.change;                                                  \
    FAILS(pdc_model_run(model, &bad, 1, &outputs), code, cause); \
    assert(outputs == NULL);                                     \
  } while (0)

static void test_bad_inputs(const PdcModel *model) {
  const int64_t unlisted[] = {0, 1, 3, 2, 1}, backwards[] = {0, 3, 2, 5};
  const PdcOffsets short_of_rows = {STARTS, 3}, decreasing = {backwards, 4}, absent = {NULL, 4};
  REFUSES(name = NULL, ARGUMENT, "`name` is NULL");
  REFUSES(name = "\xff", ARGUMENT, "not UTF-8");
  REFUSES(dtype = 0, ARGUMENT, "0 is no PDC_TYPE_ constant\n  in input \"items\"");
  REFUSES(shape = NULL, ARGUMENT, "`shape` is NULL");
  REFUSES(rank = SIZE_MAX, ARGUMENT, "`shape` cannot have");
  REFUSES(data = NULL, ARGUMENT, "`data` is NULL");
  REFUSES(data = (const char *)ITEMS + 1, ARGUMENT, "multiple of 8");
  REFUSES(bytes = 32, ARGUMENT, "32 bytes of data");
  REFUSES(offsets = NULL, ARGUMENT, "`offsets` is NULL");
  REFUSES(offsets = &absent, ARGUMENT, "`offsets.data` is NULL");
  REFUSES(name = "itmes", NAME, "no input \"itmes\"");
  REFUSES(levels = 0, NAME, "missing input \"items.lod0\"");
  REFUSES(dtype = PDC_TYPE_F64, INPUT, "its elements are f64");
  REFUSES(offsets = &short_of_rows, INPUT, "end at 2, but there are 5 rows");
  REFUSES(offsets = &decreasing, INPUT, "decrease from 3 to 2");
  REFUSES(data = unlisted, INPUT, "index 3 is out of range");

  PdcOutputs *outputs;
  FAILS(pdc_model_run(NULL, &GOOD, 1, &outputs), ARGUMENT, "`model` is NULL");
  FAILS(pdc_model_run(model, NULL, 1, &outputs), ARGUMENT, "`inputs` is NULL");
  FAILS(pdc_model_run(model, &GOOD, 1, NULL), ARGUMENT, "`outputs` is NULL");
}

static float takings_after_a_run(PdcSession *session) {
  PdcOutputs *outputs;
  PdcTensor takings;
  SUCCEEDS(pdc_session_run(session, &GOOD, 1, &outputs));
  SUCCEEDS(pdc_outputs_get(outputs, "takings", &takings));
  float value = *(const float *)takings.data;
  pdc_outputs_free(outputs);
  return value;
}

static void test_session(PdcSession *session) {
  PdcOutputs *outputs;
  assert(takings_after_a_run(session) == 10 && takings_after_a_run(session) == 20);
  SUCCEEDS(pdc_session_cancel(session));
  FAILS(pdc_session_run(session, &GOOD, 1, &outputs), CANCELLED, "cancelled");
  SUCCEEDS(pdc_session_set_memory_limit(session, 1));
  FAILS(pdc_session_run(session, &GOOD, 1, &outputs), MEMORY, "its limit is 1");
  SUCCEEDS(pdc_session_set_memory_limit(session, SIZE_MAX));
  SUCCEEDS(pdc_session_set_seed(session, 7));
  SUCCEEDS(pdc_session_reset(session));
  SUCCEEDS(pdc_session_cancel(session));
  SUCCEEDS(pdc_session_clear_cancel(session));
  assert(takings_after_a_run(session) == 10);
  FAILS(pdc_session_reset(NULL), ARGUMENT, "`session` is NULL");
}

// As the limit rises, a run fails later and later, until it has written over the takings.
static void test_lost_state(PdcSession *session) {
  PdcOutputs *outputs;
  PdcError *error = NULL;
  for (size_t limit = 0; !error || error->code == PDC_CODE_MEMORY; limit++) {
    pdc_error_free(error);
    SUCCEEDS(pdc_session_set_memory_limit(session, limit));
    error = pdc_session_run(session, &GOOD, 1, &outputs);
    assert(error);
  }
  FAILS(error, STATE, "updating \"takings\": reset the session");
  SUCCEEDS(pdc_session_set_memory_limit(session, SIZE_MAX));
  SUCCEEDS(pdc_session_reset(session));
  assert(takings_after_a_run(session) == 10);
}

static PdcModel *load_from_memory(const char *path) {
  static char artifact[1 << 20];
  FILE *file = fopen(path, "rb");
  assert(file);
  size_t bytes = fread(artifact, 1, sizeof artifact, file);
  fclose(file);

  PdcModel *model;
  FAILS(pdc_model_load("no such file", 1, &model), FILE, "cannot read no such file");
  FAILS(pdc_model_from_bytes(NULL, 0, 1, &model), ARTIFACT, "not a pdc artifact");
  FAILS(pdc_model_from_bytes(artifact, bytes - 1, 1, &model), ARTIFACT, "truncated");
  assert(model == NULL);
  FAILS(pdc_model_load_with(path, 1, 2, &model), ARGUMENT, "2 is not made of PDC_LOAD_ constants");
  SUCCEEDS(pdc_model_load_with(path, 1, PDC_LOAD_SKIP_WEIGHTS_CHECK, &model));
  pdc_model_free(model);

  // The weights come last.
  artifact[bytes - 1] ^= 1;
  FAILS(pdc_model_from_bytes(artifact, bytes, 1, &model), ARTIFACT, "weights fail their checksum");
  SUCCEEDS(pdc_model_from_bytes_with(artifact, bytes, 1, PDC_LOAD_SKIP_WEIGHTS_CHECK, &model));
  pdc_model_free(model);
  artifact[bytes - 1] ^= 1;

  SUCCEEDS(pdc_model_from_bytes(artifact, bytes, 2, &model));
  memset(artifact, 0, bytes);
  return model;
}

extern const char baskets_pdc[];

static void test_linked(void) {
  PdcModel *model;
  FAILS(pdc_model_from_linked(NULL, 1, &model), ARGUMENT, "symbol");
  SUCCEEDS(pdc_model_from_linked_with(baskets_pdc, 1, PDC_LOAD_SKIP_WEIGHTS_CHECK, &model));
  pdc_model_free(model);
  SUCCEEDS(pdc_model_from_linked(baskets_pdc, 1, &model));
  test_ragged_output(model);
  pdc_model_free(model);
}

int main(int argc, char **argv) {
  assert(argc == 3);
  PdcModel *model;
  FAILS(pdc_model_load(argv[2], 1, &model), MACHINE, "macos");

  test_linked();
  model = load_from_memory(argv[1]);
  test_signature(model);
  test_bad_inputs(model);
  test_threads(model);
  test_empty_batch(model);

  PdcSession *session;
  SUCCEEDS(pdc_session_new(model, &session));
  pdc_model_free(model);
  test_session(session);
  test_lost_state(session);
  pdc_session_free(session);

  pdc_model_free(NULL);
  pdc_session_free(NULL);
  pdc_outputs_free(NULL);
  puts("ok");
  return 0;
}
