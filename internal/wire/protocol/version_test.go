package protocol

import (
	"strings"
	"testing"
)

func TestOnlyCustomStagesOfTheBaseVersionAreAdmitted(t *testing.T) {
	for _, c := range []struct {
		version            int
		stage, fingerprint string
		isAdmitted         bool
	}{
		{1, "speak", "", true},
		{1, "speak", "465ebf89", true},
		{1, "postprocess", "", true},
		{1, "decode", "my-weights", true},
		{1, "decode", "465ebf89+7f93d911ef542e74", false},
		{1, "postprocess", "465ebf89", false},
		{Version, "decode", "465ebf89+7f93d911ef542e74", true},
		{Version + 1, "speak", "", false},
		{0, "speak", "", false},
	} {
		a := Announcement{Member: Member{Version: c.version}, Stages: []StageState{{Stage: c.stage, Weights: Weights{Fingerprint: c.fingerprint}}}}
		a.AdmitCustomStages()
		if (a.Version == Version) != c.isAdmitted {
			t.Errorf("%+v has version %d", c, a.Version)
		}
	}
}

func TestAPartOfAnotherVersionIsFaulty(t *testing.T) {
	part, err := DecodePartStatus([]byte(`{"v":1,"id":"x","replica":"old","first":3,"end":6,"layers":6}`))
	if err != nil || !part.IsFaulty() || !strings.Contains(part.State, "old, with layers 3-5, speaks wire version 1") {
		t.Errorf("the state is %q (%v)", part.State, err)
	}
}
