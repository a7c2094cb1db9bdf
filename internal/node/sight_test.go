package node_test

import (
	"log/slog"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/vision"
)

// The input stands for weights so large that pictures take under a third of the budget, and still do not fit.
func TestAModelStartsInItsLeastMemoryAndSaysHowToTakeImages(t *testing.T) {
	path := testmodel.Seeing(t, "qwen3_5_moe")
	var log strings.Builder
	config := engine.Config{Threads: 1, InputBytes: 3 << 30, Log: slog.New(slog.NewTextHandler(&log, nil))}
	_, config.MemoryBytes, _ = engine.Plan(open(t, path), config)
	sees := func(mode string) bool {
		file := open(t, path)
		sight := openSight(t, file, mode, vision.Options{}, node.AllStages(), config)
		model, err := node.LoadSeeing(t.Context(), file, sight, node.AllStages(), config)
		check(t, err)
		model.Close()
		return sight != nil
	}
	if sees(node.VisionAuto) {
		t.Fatal("the least memory has room for pictures")
	}
	remedy := regexp.MustCompile(`--vision on --memory (\w+)`).FindStringSubmatch(log.String())
	if remedy == nil {
		t.Fatal(log.String())
	}
	var err error
	config.MemoryBytes, err = memory.ParseSize(remedy[1])
	check(t, err)
	if !sees(node.VisionOn) {
		t.Error("the model takes no images")
	}
}
