package orchestrator

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
)

// Stage is one step of a pipeline.
type Stage struct {
	Name string
	// Output is text, audio, image or bytes. Empty means text.
	Output string
	// Stream says that output moves on as it is made. Otherwise it moves when the stage ends.
	Stream bool
	// HiddenStates asks for the model's last hidden state with each token of the stage's input.
	HiddenStates bool
}

const (
	maxStages         = 16
	defaultOutputType = "text"
)

func stageNames(stages []Stage) []string {
	names := make([]string, len(stages))
	for i, stage := range stages {
		names[i] = stage.Name
	}
	return names
}

func validateStages(stages []Stage) error {
	if len(stages) == 0 || len(stages) > maxStages {
		return fmt.Errorf("a pipeline has 1 to %d stages (found %d)", maxStages, len(stages))
	}
	for i := range stages {
		if err := validateStage(stages[i], stages[:i]); err != nil {
			return err
		}
	}
	return nil
}

func validateStage(stage Stage, earlier []Stage) error {
	_, notNumber := strconv.Atoi(stage.Name)
	switch {
	case !wire.ValidID(stage.Name) || notNumber == nil:
		return fmt.Errorf("stage %d needs a name of 1 to %d of A-Z, a-z, 0-9, _ and - that is not a number (found %q)",
			len(earlier), wire.MaxIDBytes, wire.Clip(stage.Name, 80))
	case isSharedEntry(stage.Name) || stage.Name == metrics.LedgerRetry || stage.Name == metrics.LedgerOther:
		return fmt.Errorf("a stage cannot be named %s, which is an entry of the ledger", stage.Name)
	case stage.Name == metrics.FollowerStage:
		return fmt.Errorf("a stage cannot be named %s, which stands for the parts of a split model", stage.Name)
	case slices.Contains(stageNames(earlier), stage.Name):
		return fmt.Errorf("stage %s is listed twice", stage.Name)
	case !slices.Contains([]string{"", "text", "audio", "image", "bytes"}, stage.Output):
		return fmt.Errorf("stage %s: output must be text, audio, image or bytes (found %q)", stage.Name, wire.Clip(stage.Output, 40))
	case stage.HiddenStates && len(earlier) == 0:
		return fmt.Errorf("stage %s asks for hidden_states, and no stage comes before it", stage.Name)
	}
	return nil
}

// stageCount is how many stages a job passes through.
func stageCount(stages []Stage, final client.StageRef) (int, error) {
	if final == "" {
		return len(stages), nil
	}
	for i, stage := range stages {
		if string(final) == stage.Name || string(final) == strconv.Itoa(i) {
			return i + 1, nil
		}
	}
	return 0, client.ErrInvalidJob.Withf("final_stage must be one of %s, or 0 to %d (found %q)",
		strings.Join(stageNames(stages), ", "), len(stages)-1, wire.Clip(string(final), 80))
}
