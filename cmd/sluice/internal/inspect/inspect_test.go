package inspect

import (
	"encoding/json"
	"math"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestDescribe(t *testing.T) {
	file, err := gguf.Open(testmodel.GGUF(t, "moe", "bf16"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	file.Metadata["general.name"] = "two\nlines\x1b[2J"
	file.Metadata["odd"] = []float64{math.NaN()}
	d := describe(file, engine.Config{}, true)
	if d.Layers != 3 || d.Experts != 8 || d.TopK != 3 || d.Vocab != 389 || d.ExpertBytes != 3*8*3*96*32*2 {
		t.Errorf("got %+v", d)
	}
	if _, err := json.Marshal(d); err != nil {
		t.Error(err)
	}
	var tables strings.Builder
	if err := d.WriteTables(&tables); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{`"two\nlines\x1b[2J"`, "[389 of string]", "blk.2.ffn_down_exps.weight", "432 KiB"} {
		if !strings.Contains(tables.String(), want) {
			t.Errorf("the tables lack %s", want)
		}
	}
}
