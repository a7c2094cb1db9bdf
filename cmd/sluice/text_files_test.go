package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

const (
	cafeInLatin1 = "Hi\ncaf\xe9\n"
	cafeInUTF8   = "Hi\ncafé\n"
)

func TestANamedEncodingGivesTheSameTokens(t *testing.T) {
	t.Parallel()
	model := "--model=" + testmodel.GGUF(t, "moe", "q8_0")
	want := finish(t, command(t, "tokenize", model), cafeInUTF8)
	if got := finish(t, command(t, "tokenize", model, "--encoding=windows-1252"), cafeInLatin1); got.status != 0 ||
		got.stdout != want.stdout {
		t.Errorf("got %+v, want %+v", got, want)
	}
	run := []string{"run", model, "--jobs=-", "--seed=1", "-n=4", "--ignore-eos"}
	plain := finish(t, command(t, run...), cafeInUTF8).results(t, 0)
	named := finish(t, command(t, append(run, "--encoding=latin1")...), cafeInLatin1).results(t, 0)
	if !slices.Equal(named[1].Tokens, plain[1].Tokens) {
		t.Errorf("got %v, want %v", named[1].Tokens, plain[1].Tokens)
	}
}

func TestWhatIsNotTextIsRefusedWithFileLineAndFix(t *testing.T) {
	t.Parallel()
	file := writeFile(t, "cafe.txt", cafeInLatin1)
	const refused = ": line 2 is not UTF-8 text; "
	for _, c := range []struct {
		args    []string
		name    string
		hasFlag bool
	}{
		{[]string{"run"}, "stdin", true},
		{[]string{"run", "--jobs", file}, file, true},
		{[]string{"submit", "--jobs", "-"}, "stdin", true},
		{[]string{"tokenize"}, "stdin", true},
		{[]string{"perplexity", file}, file, true},
		{[]string{"bench", "--prompts", file}, file, true},
		{[]string{"experts", "trace", "--jobs", file}, file, true},
		{[]string{"run", "Hi", "--config", file}, file, false},
		{[]string{"run", "Hi", "--chat-template", file}, file, false},
	} {
		got := finish(t, command(t, c.args...), cafeInLatin1)
		if got.status == 0 || !strings.Contains(got.stderr, c.name+refused) || strings.Contains(got.stderr, "--encoding") != c.hasFlag {
			t.Errorf("%v: got %+v", c.args, got)
		}
		if !c.hasFlag {
			continue
		}
		got = sluice(t, append(c.args, "--encoding", "klingon")...)
		if got.status != 2 || !strings.Contains(got.stderr, "unknown encoding") {
			t.Errorf("%v: got %+v", c.args, got)
		}
	}
}
