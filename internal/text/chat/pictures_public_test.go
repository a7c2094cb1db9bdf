//go:build integration

package chat

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/picture"
	"github.com/sluice/sluice/internal/test/testmodel"
)

type picturesReference struct {
	Messages json.RawMessage
	Texts    map[string]string
	IDs      []struct {
		Sizes [][2]int
		Hash  string
	}
}

// readPicturesReference gives the assistant its text as a string, as the APIs do.
func readPicturesReference() (r picturesReference) {
	text := strings.Replace(string(must(os.ReadFile("testdata/pictures.json"))), `[{"type": "text", "text": "A gate."}]`, `"A gate."`, 1)
	must(0, json.Unmarshal([]byte(text), &r))
	return r
}

func shortHash(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }

func TestPublicTemplatesWritePicturesAsInTransformers(t *testing.T) {
	want, load := readPicturesReference(), loader(testmodel.GGUF(t, "moe", "bf16"))
	for name, hash := range want.Texts {
		got, order, err := renderPictures(must(load(publicTemplate(name))), string(want.Messages))
		if shortHash(got) != hash || !slices.Equal(order, []int{0, 1}) {
			t.Errorf("%s renders pictures %v otherwise (%v):\n%s", name, order, err, got)
		}
	}
}

func TestRealSmolVLMHasTransformersIDs(t *testing.T) {
	want, template := readPicturesReference(), must(loader(testmodel.Real(t, "smolvlm", "bf16"))(""))
	p := picture.Processor{Family: picture.Idefics3, RowSide: 64, TileSide: 512, LongestSide: 2048, Std: [3]float32{1, 1, 1}}
	prompt := must(template.Encode(Conversation{Messages: want.Messages, Adapt: true, PictureText: p.TemplateText()}))
	for _, c := range want.IDs {
		var layouts []picture.Layout
		for _, size := range c.Sizes {
			layouts = append(layouts, must(p.Layout(size[0], size[1])))
		}
		tokens, _, err := p.Expand(prompt, layouts, template.tokenizer.Encode)
		if shortHash(strings.Trim(fmt.Sprint(tokens), "[]")) != c.Hash {
			t.Errorf("pictures of %v give other ids (%v)", c.Sizes, err)
		}
	}
}
