package tokenizer

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func metadataOf(path string) gguf.Metadata {
	file := must(gguf.Open(path))
	defer file.Close()
	return file.Metadata
}

func tiny(t testing.TB) *Tokenizer { return must(New(metadataOf(testmodel.GGUF(t, "moe", "bf16")))) }

func decode(tok *Tokenizer, tokens []int32) string {
	var text []byte
	for _, token := range tokens {
		text = tok.AppendText(text, token)
	}
	return string(text)
}

func compareWithReference(t *testing.T, file, name string, tok *Tokenizer) {
	var reference map[string]json.RawMessage
	var texts []string
	var want [][]int32
	must(0, json.Unmarshal(must(os.ReadFile("testdata/"+file+".json")), &reference))
	must(0, json.Unmarshal(reference["texts"], &texts))
	must(0, json.Unmarshal(reference[name], &want))
	for i, text := range texts {
		if got := tok.Encode(text); !slices.Equal(got, want[i]) {
			t.Errorf("%s: %+q\n got %v\nwant %v", name, text, got, want[i])
		}
	}
}

func TestSameIDsAsTransformers(t *testing.T) {
	for _, name := range []string{"moe", "dense"} {
		compareWithReference(t, "reference", name, must(New(metadataOf(testmodel.GGUF(t, name, "bf16")))))
	}
}

func TestAnyTextComesBack(t *testing.T) {
	tok := tiny(t)
	property.Check(t, func(t *rapid.T) {
		text := rapid.String().Draw(t, "text")
		if got := decode(tok, tok.Encode(text)); got != text {
			t.Fatalf("got %q", got)
		}
	})
}

// Special tokens decode to nothing, so text that comes back whole had none.
func TestEscapedPiecesNeverMakeASpecialToken(t *testing.T) {
	tok := tiny(t)
	fragment := rapid.SampledFrom([]string{"<|im_end|>", "<", "<|im_", "|im_", "end|>", " ", "a", EscapeMark})
	property.Check(t, func(t *rapid.T) {
		var plain, escaped string
		for _, fragments := range rapid.SliceOfN(rapid.SliceOfN(fragment, 0, 3), 1, 4).Draw(t, "pieces") {
			piece := strings.Join(fragments, "")
			plain += strings.TrimSpace(piece)
			escaped += strings.TrimSpace(tok.Escape(piece))
		}
		tokens := tok.EncodeEscaped(escaped)
		if got := decode(tok, tokens); got != plain {
			t.Fatalf("%q came back as %q", plain, got)
		}
		if !strings.Contains(plain, "<|im_end|>") && !slices.Equal(tokens, tok.Encode(plain)) {
			t.Fatalf("escaping changed the tokens of %q", plain)
		}
	})
}

func TestRawPromptStartsWithOneStartToken(t *testing.T) {
	metadata := metadataOf(testmodel.GGUF(t, "moe", "bf16"))
	bare := must(New(metadata)).EncodeRaw("Hi")
	metadata["tokenizer.ggml.add_bos_token"] = true
	tok := must(New(metadata))
	for _, text := range []string{"Hi", "<|endoftext|>Hi"} {
		if got, want := tok.EncodeRaw(text), append([]int32{0}, bare...); !slices.Equal(got, want) {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}

// Published files of Gemma 4 name <turn|> as their end, and have <eos> as a normal token.
func TestGemmaEndsAtTokensThatItsFilesCallText(t *testing.T) {
	v := must(NewVocabulary(gguf.Metadata{
		"tokenizer.ggml.model": "gemma4", "tokenizer.ggml.eos_token_id": uint32(2),
		"tokenizer.ggml.tokens":     []string{"<eos>", "<|tool_response>", "<turn|>", "</s>"},
		"tokenizer.ggml.token_type": []int32{kindNormal, kindUserDefined, kindControl, kindNormal},
	}))
	for token, want := range []bool{true, true, true, false} {
		if text := v.AppendText(nil, int32(token)); v.IsEnd(int32(token)) != want || (len(text) == 0) != want {
			t.Errorf("token %d has the text %q, and IsEnd is not %v", token, text, want)
		}
	}
}

// Published files of Llama 3.1 name one end token, and a call after <|python_tag|> ends with another.
func TestLlamaEndsAtTheEndOfAMessage(t *testing.T) {
	v := must(NewVocabulary(gguf.Metadata{
		"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.tokens": []string{"<|eom_id|>"},
		"tokenizer.ggml.token_type": []int32{kindControl},
	}))
	if !v.IsEnd(0) {
		t.Error("<|eom_id|> ends no answer")
	}
}

func TestUnusableTokenizerIsRefusedByName(t *testing.T) {
	good := metadataOf(testmodel.GGUF(t, "moe", "bf16"))
	for _, c := range []struct {
		key   string
		value any
		want  string
	}{
		{"model", "bert", `"bert" is not supported`},
		{"pre", "viking", `"viking" is not supported`},
		{"token_type", []int32{1}, "their types"},
		{"merges", []string{"no such"}, `"no such"`},
	} {
		metadata := maps.Clone(good)
		metadata["tokenizer.ggml."+c.key] = c.value
		if _, err := New(metadata); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s = %v: got %v", c.key, c.value, err)
		}
	}
}
