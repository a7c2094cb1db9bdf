package bench

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/metrics"
)

func TestRowsShowTheGPUsAndNoSpeedOfTheStandIn(t *testing.T) {
	for gpu, hasSpeeds := range map[string]bool{"0: GeForce": true, "0: " + driver.StandInName: false} {
		engine := &metrics.Engine{GPU: gpu, VRAMBytes: 1 << 30,
			ExpertCache: &metrics.ExpertCache{VRAM: &metrics.VRAMCache{Backend: "hybrid"}}}
		timed := new(123.4)
		row := Row{Prefill: timed, Decode: timed, DecodePerStream: timed, FirstTokenP50: timed, GapP50: timed, GapP99: timed}
		row.addGPUs([]metrics.Worker{
			{Replica: "a", Stage: "prefill", Engine: engine}, {Replica: "a", Stage: "decode"},
			{Replica: "b", Stage: "decode", Engine: engine}, {Replica: "c", Engine: &metrics.Engine{}}, {Replica: "d"},
		})
		var out strings.Builder
		if err := WriteTable(&out, []Row{row}); err != nil {
			t.Fatal(err)
		}
		for part, want := range map[string]bool{"hybrid": true, "2.0 GiB": true, "GPU: " + gpu: true, "123.4": hasSpeeds,
			"no speeds": !hasSpeeds} {
			if strings.Contains(out.String(), part) != want {
				t.Errorf("%q should be there: %v\n%s", part, want, &out)
			}
		}
	}
}
