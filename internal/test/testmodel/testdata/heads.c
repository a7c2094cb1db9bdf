// Writes the logits of llama.cpp's prediction head for the last few of some tokens: heads MODEL TOKEN...
//
// The head is given each token but the first, with the hidden state of the position before. That is the model's, except in the
// last rows, where it is the head's own, as when it drafts several tokens.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "llama.h"

enum { WRITTEN_ROWS = 12, OWN_ROWS = 3 };

static struct llama_context *open_context(struct llama_model *model, enum llama_context_type type) {
    struct llama_context_params params = llama_context_default_params();
    params.ctx_type = type;
    params.n_threads = params.n_threads_batch = 1;
    params.type_k = params.type_v = GGML_TYPE_F32;
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    struct llama_context *context = llama_init_from_model(model, params);
    assert(context);
    llama_set_embeddings_nextn(context, true, true);
    return context;
}

// Computes one token, and returns its hidden state.
static const float *compute(struct llama_context *context, llama_token token, llama_pos position, const float *hidden) {
    struct llama_batch_ext *batch = llama_batch_ext_init(context);
    int row = llama_batch_ext_add_token(batch, 0, token);
    llama_batch_ext_set_pos(batch, row, &position);
    llama_batch_ext_set_output_logits(batch, row, true);
    if (hidden) {
        struct llama_embd state = {hidden, 1, llama_model_n_embd_out(llama_get_model(context))};
        llama_batch_ext_set_embd_state(batch, row, state);
    }
    int status = llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch);
    assert(status == 0);
    llama_batch_ext_free(batch);
    return llama_get_embeddings_nextn_ith(context, 0);
}

int main(int argc, char **argv) {
    llama_backend_init();
    struct llama_model_params params = llama_model_default_params();
    params.load_mtp = true;
    struct llama_model *model = llama_model_load_from_file(argv[1], params);
    assert(model);
    struct llama_context *trunk = open_context(model, LLAMA_CONTEXT_TYPE_DEFAULT);
    struct llama_context *head = open_context(model, LLAMA_CONTEXT_TYPE_MTP);
    char **tokens = argv + 2;
    int count = argc - 2, vocab = llama_vocab_n_tokens(llama_model_get_vocab(model));
    const float *hidden = NULL;
    for (int i = 1; i < count; i++) {
        if (i < count - OWN_ROWS) {
            hidden = compute(trunk, atoi(tokens[i - 1]), i - 1, NULL);
        }
        hidden = compute(head, atoi(tokens[i]), i, hidden);
        if (i >= count - WRITTEN_ROWS) {
            fwrite(llama_get_logits_ith(head, 0), sizeof(float), vocab, stdout);
        }
    }
}
