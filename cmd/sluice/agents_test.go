//go:build integration && linux

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

// These tests run the recipes of the guide as they are written. .ci/needs-agents.sh installs the programs.

const (
	agentsGuide = "docs/guides/agents.md"
	guideListen = "--listen=127.0.0.1:8000"

	agentNotes  = "The gate opens at dawn."
	agentAnswer = "It says when the gate opens."
)

// agent is a coding agent, and how it reads notes.txt.
type agent struct {
	program         string
	jsonFlags       string // make it print events as JSON
	tool, arguments string
	cachedTokens    string // a pattern whose matches in the events add up to what it was told of the prefix cache
	overflow        string // what it prints only when it has recognized an overflow
}

func TestCodex(t *testing.T) {
	agent{
		program: "codex", jsonFlags: "--json", tool: "exec_command", arguments: `{"cmd": "cat notes.txt"}`,
		cachedTokens: `"cached_input_tokens":(\d+)`, overflow: "ran out of room in the model's context window",
	}.test(t)
}

func TestOpencode(t *testing.T) {
	agent{
		program: "opencode", jsonFlags: "--format json", tool: "read", arguments: `{"filePath": "notes.txt"}`,
		cachedTokens: `"cache":{[^}]*"read":(\d+)`, overflow: `"name":"ContextOverflowError"`,
	}.test(t)
}

func TestClaudeCode(t *testing.T) {
	agent{
		program: "claude", jsonFlags: "--output-format json", tool: "Read", arguments: `{"file_path": "notes.txt"}`,
		cachedTokens: `"cacheReadInputTokens":(\d+)`, overflow: `"terminal_reason":"prompt_too_long"`,
	}.test(t)
}

func (a agent) test(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	model := testmodel.Scripted(t, testmodel.Script{
		Reasoning: "I should read the file.", Tool: a.tool, Arguments: a.arguments, Result: agentNotes, Answer: agentAnswer,
	})
	t.Run("conversation", func(t *testing.T) { a.converses(t, serveModel(t, model, guideListen)) })
	t.Run("overflow", func(t *testing.T) {
		serveModel(t, model, guideListen, "--context=256")
		if got := a.followGuide(t); !strings.Contains(got.stdout, a.overflow) {
			t.Errorf("%s did not recognize the overflow: %+v", a.program, got)
		}
	})
}

// converses demands a call and an answer. The model gives that answer only if the file's text is in its prompt.
func (a agent) converses(t *testing.T, url string) {
	events := a.followGuide(t).succeeded(t)
	stats := awaitIdle(t, url)
	var prompts []int
	for _, request := range stats.Recent {
		prompts = append(prompts, request.PromptTokens)
	}
	if !strings.Contains(events, agentAnswer) || len(prompts) < 2 || len(stats.Failed) > 0 {
		t.Fatalf("prompts of %v tokens, the failures %v, and these events:\n%s", prompts, stats.Failed, events)
	}
	slices.Sort(prompts) // a request for a title is shorter than the two turns
	first, second, cached := prompts[len(prompts)-2], prompts[len(prompts)-1], 0
	for _, number := range captures(a.cachedTokens, events) {
		tokens, err := strconv.Atoi(number)
		check(t, err)
		cached += tokens
	}
	t.Logf("the first prompt has %d tokens, and the second %d, of which %d were cached", first, second, cached)
	const cueTokens = 16 // at most, at the end of a prompt, which the next does not repeat
	if cached < first-cueTokens || cached >= second {
		t.Errorf("the second turn did not reuse the first:\n%s", events)
	}
}

// followGuide runs the agent's recipe in a new repository that holds notes.txt.
func (a agent) followGuide(t *testing.T) outcome {
	blocks := guideBlocks(t, "sh", "client")
	at := slices.IndexFunc(blocks, func(text string) bool { return strings.Contains(text, "\n"+a.program+" ") })
	if _, err := exec.LookPath(a.program); err != nil || at < 0 {
		t.Fatalf("%s must be installed by .ci/needs-agents.sh (%v), and have a recipe in %s", a.program, err, agentsGuide)
	}
	shell := isolatedCommand(t, "bash", "-ec", "git init -q\n"+strings.TrimSpace(blocks[at])+" "+a.jsonFlags)
	shell.Dir = t.TempDir()
	check(t, os.WriteFile(filepath.Join(shell.Dir, "notes.txt"), []byte(agentNotes+"\n"), 0o600))
	return finish(t, shell, "")
}

// guideBlocks returns the guide's code blocks that have this fence.
func guideBlocks(t *testing.T, language, note string) (texts []string) {
	for _, page := range readDocPages(t) {
		for _, block := range page.blocks {
			if page.path == agentsGuide && block.language == language && block.note == note {
				texts = append(texts, block.text)
			}
		}
	}
	return texts
}

func frameworksPython(t *testing.T, args ...string) *exec.Cmd {
	python := isolatedCommand(t, "frameworks-python", args...)
	// Without these, litellm tries for a while to download its tables.
	python.Env = append(python.Env, "LITELLM_LOCAL_MODEL_COST_MAP=True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS=True")
	return python
}

func TestSDKRecipes(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	serveModel(t, testmodel.Scripted(t, testmodel.Script{Reasoning: "It is a greeting.", Answer: "Hello."}), guideListen)
	recipes := guideBlocks(t, "python", "")
	got := finish(t, frameworksPython(t, "-"), strings.Join(recipes, "\n")).succeeded(t)
	if want := strings.Repeat("Hello.\n", len(recipes)); got != want || want == "" {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFrameworksRecognizeEveryOverflow(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	url := serveModel(t, testmodel.Scripted(t, testmodel.Script{Answer: agentAnswer}), "--context=1024", "--memory=128MiB")
	python := frameworksPython(t, "testdata/frameworks.py", url,
		"1000:tokens > 1023 maximum", "10000:more than 5120 tokens", "400000:raise --memory", "7000000:more than 33554432 bytes")
	finish(t, python, "").succeeded(t)
}
