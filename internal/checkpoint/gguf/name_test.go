package gguf

import "testing"

func TestModelName(t *testing.T) {
	for name, want := range map[string]string{
		"Granite 3.1": "Granite 3.1",
		"dead":        "dead",
		"":            "granite-q8_0",
		"0Da7A48B0276D500Ce5922Fd2B33944091Fc6C09": "granite-q8_0",
	} {
		file := File{Path: "models/granite-q8_0.gguf", Header: Header{Metadata: Metadata{"general.name": name}}}
		if got := file.ModelName(); got != want {
			t.Errorf("general.name %q gives %q, want %q", name, got, want)
		}
	}
}
