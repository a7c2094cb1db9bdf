package protocol

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
)

// Version is the wire version, which every heartbeat has. An orchestrator gives jobs only to workers of its own, and parts form
// rings only with theirs. It rises when a peer of the earlier version would get a job wrong, as by ignoring one of its fields.
const Version = 2

// baseVersion is that of the protocol for custom stages, which docs/stages.md describes. Version has only added to it, so frames
// keep this number, and a custom stage may announce it.
const baseVersion = 1

// The fingerprints of model files, which custom stages have no way to compute.
var fileFingerprint = regexp.MustCompile(`^[0-9a-f]{8}(\+[0-9a-f]{16}|$)`)

// AdmitCustomStages gives a worker of the base version the current one, unless it runs built-in stages. Those of that version
// ignore the fields of a job that came later, such as its images. Only their names and fingerprints tell them from custom stages.
func (a *Announcement) AdmitCustomStages() {
	isBuiltIn := func(s StageState) bool {
		return slices.Contains([]string{"prefill", "decode", "postprocess"}, s.Stage) && fileFingerprint.MatchString(s.Fingerprint)
	}
	if a.Version == baseVersion && !slices.ContainsFunc(a.Stages, isBuiltIn) {
		a.Version = Version
	}
}

// Refusal returns a frame for a worker of an earlier version. It cannot read it, and logs both versions as the reason.
func Refusal() []byte { return fmt.Appendf(nil, `{"v":%d,"kind":"refusal"}`+"\n", Version) }

// RefusedWarning is what a worker logs of an orchestrator's Mismatch.
const RefusedWarning = "an orchestrator gives this worker no jobs: run the same version everywhere"

// DecodeBeat reads an orchestrator's heartbeat. Of another version's, the fields that still fit are enough to tell so.
func DecodeBeat(message []byte) (beat Beat, ok bool) {
	err := json.Unmarshal(message, &beat)
	return beat, err == nil || beat.Mismatch() != ""
}

// Mismatch names both wire versions if the orchestrator has another, and is otherwise empty.
func (b Beat) Mismatch() string {
	if b.Version == Version || b.Version == 0 {
		return ""
	}
	return fmt.Sprintf("an orchestrator speaks wire version %d, and this process %d", b.Version, Version)
}
