//go:build integration

package chat

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice/sluice/internal/testmodel"
)

// .ci/needs-vocabularies.sh unpacks the templates.
func TestPublicTemplatesRenderAsInTransformers(t *testing.T) {
	var reference struct {
		Conversations []Conversation
		Hashes        map[string][]string
	}
	must(0, json.Unmarshal(must(os.ReadFile("testdata/public.json")), &reference))
	if len(reference.Hashes) == 0 {
		t.Fatal("there is no template to check")
	}
	load := loader(testmodel.GGUF(t, "moe", "bf16"))
	for name, hashes := range reference.Hashes {
		source := must(os.ReadFile(filepath.Join(os.Getenv("SLUICE_CI_TOOLS"), "vocabularies", "templates", name+".jinja")))
		template := must(load(string(source)))
		for i, conversation := range reference.Conversations {
			conversation.Date = conversations()[0].Date
			got, err := template.render(conversation)
			if hash := fmt.Sprintf("%x", sha256.Sum256([]byte(unescape(got)))); err != nil || hash[:16] != hashes[i] {
				t.Errorf("%s renders conversation %d otherwise (%v):\n%s", name, i, err, got)
			}
		}
	}
}
