package node_test

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestEncodeCountsItsWaitForPrefill(t *testing.T) {
	for _, transfer := range []string{"auto", "nats"} {
		encode := run(t, startSeeing(t, "llama3", transfer), aboutPicture("?", testmodel.PNG(t, 60, 50, 1))).Stats.Stages[3]
		if encode.InputWaitMS <= 0 || encode.InputWaitMS > encode.GenMS-encode.Figures["encode_ms"].Value+0.01 {
			t.Errorf("%s: encode reports %+v", transfer, encode)
		}
	}
}

func TestOnlyAJobWithImagesHasTheMMProjInItsFingerprint(t *testing.T) {
	n, job := startSeeing(t, "llama3", "auto"), aboutPicture("?", testmodel.PNG(t, 60, 50, 1))
	seen := run(t, n, job).Fingerprint
	language, mmproj, _ := strings.Cut(seen, "+mmproj=")
	if text := run(t, n, aboutPicture("No picture")).Fingerprint; text != language || mmproj == "" {
		t.Errorf("the fingerprint is %s with an image, and %s without", seen, text)
	}
	// A batch asks in this way whether its earlier answers still hold.
	job.Tokenize = true
	if got := run(t, n, job).Fingerprint; got != seen {
		t.Errorf("counting the tokens gives %s, and answering %s", got, seen)
	}
}
