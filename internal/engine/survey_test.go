package engine

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device/devicetest"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestASurveyAgreesWithEveryPlan(t *testing.T) {
	t.Parallel()
	shape, path := testmodel.Small(gguf.Q8_0), filepath.Join(t.TempDir(), "deep.gguf")
	shape.Layers, shape.Context = 6, 4096
	if err := shape.Write(t.Context(), path, progress.Reporter{}); err != nil {
		t.Fatal(err)
	}
	file := openFile(t, path)
	_, leastBytes, _ := Plan(file, Config{Threads: 1, Layers: model.Assigned(model.Range{First: 1, End: 4})})
	for _, bytes := range []int64{1, leastBytes, leastBytes + 8<<20, 1 << 30} {
		config := Config{Threads: 1, MemoryBytes: bytes}
		ends, err := Survey(file, config, config)
		starts, serves, holds := ends[planner.Starts], ends[planner.Serves], ends[planner.Holds]
		if err != nil || bytes == leastBytes && starts[1] != 4 || bytes == 1<<30 && holds[0] != shape.Layers {
			t.Fatalf("%d bytes start up to %v and hold up to %v (%v)", bytes, starts, holds, err)
		}
		for first := range shape.Layers {
			for end := first + 1; end <= shape.Layers; end++ {
				config.Layers = model.Assigned(model.Range{First: first, End: end})
				budget, _, err := Plan(file, config)
				_, isShort := errors.AsType[*planner.TooLittleMemoryError](err)
				if isShort != (end > starts[first]) || (budget.Context == shape.Context) != (end <= serves[first]) ||
					end <= holds[first] && (err != nil || budget.CacheBytes < budget.ExpertBytes) {
					t.Errorf("with %d bytes, layers %d up to %d have %v, against %v", bytes, first, end, err, ends)
				}
			}
		}
	}
}

func TestEveryFamilyCanBeSurveyedAndMeasured(t *testing.T) {
	t.Parallel()
	for _, family := range testmodel.Families() {
		path, _, _ := testmodel.Family(t, family)
		file, config := openFile(t, path), Config{Threads: 2, MemoryBytes: 1 << 30}
		m, err := model.Describe(file)
		if err != nil {
			t.Fatal(err)
		}
		ends, err := Survey(file, config, config)
		starts := ends[planner.Starts]
		if blocks := m.Layers - len(m.JoinedLayers()); err != nil || len(starts) != blocks || starts[0] != blocks {
			t.Errorf("%s, of %d blocks, starts up to %v (%v)", family, blocks, starts, err)
		}
		if speed, err := MeasureSpeed(t.Context(), file, config); err != nil || speed <= 1 {
			t.Errorf("%s has the speed %d (%v)", family, speed, err)
		}
	}
}

func TestASurveyKeepsToTheVRAM(t *testing.T) {
	t.Parallel()
	file := openFile(t, testmodel.GGUF(t, "moe", "q8_0"))
	for vramBytes, want := range map[int64]int{1 << 10: 0, plentyOfVRAM: 3} {
		config := onCard(devicetest.New(t, vramBytes), Config{Threads: 1, MemoryBytes: 1 << 30})
		if ends, err := Survey(file, config, config); err != nil || ends[planner.Starts][0] != want || ends[planner.Holds][0] != want {
			t.Errorf("%d bytes of VRAM reach %v (%v)", vramBytes, ends, err)
		}
	}
	if speed, err := MeasureSpeed(t.Context(), file, onCard(devicetest.New(t, plentyOfVRAM), Config{Threads: 1})); err != nil || speed <= 1 {
		t.Errorf("the speed is %d (%v)", speed, err)
	}
}
