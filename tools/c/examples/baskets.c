// Runs baskets.pdir on a ragged batch. docs/embedding.md says how to build it.

#include <stdio.h>

#include "pdc.h"

static PdcError *print_totals(const PdcModel *model) {
  // Three baskets: of two items, of none and of three.
  const int64_t items[] = {0, 1, 2, 2, 1};
  const int64_t starts[] = {0, 2, 2, 5};
  const size_t shape[] = {5};
  const PdcOffsets baskets = {starts, 4};
  const PdcTensor input = {
      .name = "items",
      .dtype = PDC_TYPE_I64,
      .rank = 1,
      .shape = shape,
      .data = items,
      .bytes = sizeof items,
      .levels = 1,
      .offsets = &baskets,
  };

  PdcOutputs *outputs;
  PdcTensor totals;
  PdcError *error = pdc_model_run(model, &input, 1, &outputs);
  if (!error) error = pdc_outputs_get(outputs, "totals", &totals);
  for (size_t basket = 0; !error && basket < totals.shape[0]; basket++)
    printf("basket %zu costs %.2f\n", basket, ((const float *)totals.data)[basket]);
  pdc_outputs_free(outputs);
  return error;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fputs("usage: baskets baskets.pdc\n", stderr);
    return 2;
  }
  PdcModel *model;
  PdcError *error = pdc_model_load(argv[1], 0, &model);
  if (!error) error = print_totals(model);
  pdc_model_free(model);
  if (!error) return 0;

  fprintf(stderr, "error %d: %s\n", (int)error->code, error->message);
  pdc_error_free(error);
  return 1;
}
