/* Scores texts with an exported model, through TensorFlow's C API alone.
 *
 *     score FOLDER INPUT_OP OUTPUT_OP OUTPUT_INDEX TEXT...
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/c_api.h"

static void check(TF_Status *status) {
  if (TF_GetCode(status) != TF_OK) {
    fprintf(stderr, "%s\n", TF_Message(status));
    exit(1);
  }
}

int main(int argc, char **argv) {
  const char *tag = "serve";
  TF_Status *status = TF_NewStatus();
  TF_Graph *graph = TF_NewGraph();
  TF_Session *session = TF_LoadSessionFromSavedModel(TF_NewSessionOptions(), NULL, argv[1], &tag,
                                                     1, graph, NULL, status);
  check(status);

  int64_t rows = argc - 5;
  TF_Tensor *texts = TF_AllocateTensor(TF_STRING, &rows, 1, rows * sizeof(TF_TString));
  TF_TString *text = TF_TensorData(texts);
  for (int row = 0; row < rows; row++) {
    TF_StringInit(&text[row]);
    TF_StringCopy(&text[row], argv[5 + row], strlen(argv[5 + row]));
  }

  TF_Output input = {TF_GraphOperationByName(graph, argv[2]), 0};
  TF_Output output = {TF_GraphOperationByName(graph, argv[3]), atoi(argv[4])};
  TF_Tensor *scores = NULL;
  TF_SessionRun(session, NULL, &input, &texts, 1, &output, &scores, 1, NULL, 0, NULL, status);
  check(status);

  const float *score = TF_TensorData(scores);
  for (int64_t i = 0; i < TF_TensorElementCount(scores); i++) printf("%.9g\n", score[i]);
  TF_DeleteSession(session, status);
  check(status);
  return 0;
}
