package parse

import "testing"

func TestLeadingID(t *testing.T) {
	for body, want := range map[string]string{
		`{"id":"a","prompt":"cut`: "a",
		`{"priority":1,"stop":["id"],"x":{"id":"b"},"ID":"a","prompt":"cut`: "a",
		`{"prompt":"Hi","id":"a"}`: "a",
		`{"prompt":"cut`:           "",
		`{"id":"a.b"}`:             "a.b",
		`{"id":"a\nb"}`:            "",
		`{"id":16.0}`:              "16",
		`{"id":true}`:              "",
		`{,}`:                      "",
		`["id","a"]`:               "",
	} {
		if got := LeadingID([]byte(body)); got != want {
			t.Errorf("%s: got %q, want %q", body, got, want)
		}
	}
}
