package wire

import (
	"regexp"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
)

func TestAKeyIsSafeAndGivesItsNamesBack(t *testing.T) {
	safe := regexp.MustCompile(`^([\w=-]+\.)?[\w=-]+$`)
	property.Check(t, func(t *rapid.T) {
		name := rapid.OneOf(rapid.String(), rapid.StringMatching(`[a.=%*> 2E]{1,6}`)).Filter(ValidBatch)
		batch, id := rapid.OneOf(rapid.Just(""), name).Draw(t, "batch"), name.Draw(t, "id")
		key := KeyOf(batch, id)
		if key.Batch() != batch || key.ID() != id || !key.IsValid() || !safe.MatchString(string(key)) || !ValidID(key.RunID()) {
			t.Fatalf("got the key %q", key)
		}
	})
}

func TestKeys(t *testing.T) {
	if key := KeyOf("", "a_1-B"); key != "a_1-B" || key.RunID() != "a_1-B" { // as the first release stored it
		t.Errorf("got %q", key)
	}
	if key := KeyOf("q1 2024", "inv/é.pdf"); key != "q1=202024.inv=2F=C3=A9=2Epdf" {
		t.Errorf("got %q", key)
	}
	for _, key := range []Key{"", ".", "a.", ".a", "a.b.c", "a.*", ">", "=", "=61", "=0A", "%20"} {
		if key.IsValid() {
			t.Errorf("%q is valid", key)
		}
	}
}
