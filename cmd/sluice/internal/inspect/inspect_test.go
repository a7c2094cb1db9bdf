package inspect

import (
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/model"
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

func openFamily(t *testing.T, name string) *gguf.File {
	path, _, _ := testmodel.Family(t, name)
	file, err := gguf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return file
}

func wantRows(t *testing.T, d *Description, patterns ...string) {
	t.Helper()
	var tables strings.Builder
	if err := d.WriteTables(&tables); err != nil {
		t.Fatal(err)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(tables.String()) {
			t.Errorf("no row is like %s:\n%s", pattern, &tables)
		}
	}
}

func TestATableOnDiskTakesNoMemoryHoweverLarge(t *testing.T) {
	file, config := openFamily(t, "qwen4exp"), engine.Config{MemoryBytes: 1 << 30}
	small := describe(file, config, false)
	table := &file.Tensors[slices.IndexFunc(file.Tensors, func(t gguf.Tensor) bool { return t.Name == model.TableTensor })]
	const rows = 1 << 30
	table.Shape[1], table.Bytes = rows, rows*int64(table.Type.RowBytes(table.Shape[0]))
	large := describe(file, config, false)
	if !large.Fit.Runs || large.Fit != small.Fit || large.OtherBytes != small.OtherBytes || large.TableBytes != table.Bytes {
		t.Errorf("with a small table, got %+v, and with a large one %+v", small, large)
	}
	wantRows(t, large, `n-gram table, on disk +│ [\d.]+ GiB`)
}

func TestALoopIsNamed(t *testing.T) {
	file := openFamily(t, "inkling2_loop")
	m, err := model.Describe(file)
	if err != nil {
		t.Fatal(err)
	}
	want := fmt.Sprintf(`loop +│ layers %d-%d run %d times`, m.Loop.First, m.Loop.End-1, m.Loop.Visits)
	wantRows(t, describe(file, engine.Config{}, false), want)
}
