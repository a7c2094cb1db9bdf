package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/jobsfile"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/orchestrator"
)

// These tests take their input from the Markdown pages. docs/contributing/testing.md lists the fences that they know.

const repositoryRoot = "../.."

// docPage is one Markdown file.
type docPage struct {
	path   string // from the repository's root
	prose  string // all but the code blocks
	blocks []docBlock
}

// docBlock is a fenced code block.
type docBlock struct {
	where    string // page and line
	language string
	note     string // what the opening fence says after the language
	text     string
}

func (p docPage) isForContributors() bool { return strings.HasPrefix(p.path, "docs/contributing/") }

// repositoryFiles returns the paths that match, without test data, hidden folders and environments.
func repositoryFiles(t *testing.T, pattern string) (paths []string) {
	t.Helper()
	matches := regexp.MustCompile(pattern)
	check(t, fs.WalkDir(os.DirFS(repositoryRoot), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && name != "." && (entry.Name() == "testdata" || entry.Name()[0] == '.') {
			return fs.SkipDir
		}
		if matches.MatchString(name) {
			paths = append(paths, name)
		}
		return nil
	}))
	return paths
}

func readRepositoryFile(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(repositoryRoot, name))
	check(t, err)
	return string(data)
}

func readDocPages(t *testing.T) (pages []docPage) {
	t.Helper()
	for _, name := range repositoryFiles(t, `^(README|CHANGELOG|docs/.*)\.md$`) {
		page := docPage{path: name}
		var open *docBlock
		for i, line := range strings.Split(readRepositoryFile(t, name), "\n") {
			info, isFence := strings.CutPrefix(strings.TrimSpace(line), "```")
			switch {
			case isFence && open == nil:
				language, note, _ := strings.Cut(info, " ")
				open = &docBlock{where: fmt.Sprintf("%s:%d", name, i+1), language: language, note: note}
			case isFence:
				page.blocks = append(page.blocks, *open)
				open = nil
			case open != nil:
				open.text += line + "\n"
			default:
				page.prose += line + "\n"
			}
		}
		if open != nil {
			t.Fatalf("%s: the block is not closed", open.where)
		}
		pages = append(pages, page)
	}
	if len(pages) == 0 {
		t.Fatal("found no pages")
	}
	return pages
}

// captures returns the first group of each match.
func captures(pattern, text string) (groups []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1])
	}
	return groups
}

func TestDocsLinksResolve(t *testing.T) {
	t.Parallel()
	pages := readDocPages(t)
	punctuation := regexp.MustCompile(`[^\pL\pN _-]`)
	anchors := map[string]bool{}
	for _, page := range pages {
		for _, heading := range captures(`(?m)^#+ (.*)$`, page.prose) {
			anchor := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
			anchors[page.path+"#"+anchor] = true
		}
	}

	linked := map[string]bool{"README.md": true}
	for _, page := range pages {
		for _, link := range captures(`\]\(([^):]+)\)`, page.prose) {
			file, anchor, hasAnchor := strings.Cut(link, "#")
			target := page.path
			if file != "" {
				target = path.Join(path.Dir(page.path), file)
			}
			linked[target] = linked[target] || page.path == "README.md"
			if _, err := os.Stat(filepath.Join(repositoryRoot, target)); err != nil {
				t.Errorf("%s links to %s, which does not exist", page.path, link)
			} else if hasAnchor && !anchors[target+"#"+anchor] {
				t.Errorf("%s links to %s, and that page has no such heading", page.path, link)
			}
		}
	}
	for _, page := range pages {
		if !linked[page.path] {
			t.Errorf("README.md does not link to %s", page.path)
		}
	}
}

// TestDocsNameWhatExists checks the paths and tests that pages name, in backticks or in shell blocks.
func TestDocsNameWhatExists(t *testing.T) {
	t.Parallel()
	const topFolders = `\.ci|bench|client|cmd|deploy|docs|examples|internal|kernels|metrics|orchestrator|stages|transfer`
	const pathPattern = `(?:^|[\s=])(?:\./)?((?:` + topFolders + `)/[\w./*-]*)`
	var tests []string // each is a package, a space and a function
	for _, name := range repositoryFiles(t, `_test\.go$`) {
		for _, function := range captures(`(?m)^func ((?:Test|Benchmark)\w+)`, readRepositoryFile(t, name)) {
			tests = append(tests, "./"+path.Dir(name)+" "+function)
		}
	}
	for _, page := range readDocPages(t) {
		snippets := captures("`([^`]+)`", page.prose)
		for _, block := range page.blocks {
			if block.language == "sh" {
				snippets = append(snippets, block.text)
			}
		}
		text := strings.Join(snippets, "\n")
		for _, name := range captures(pathPattern, text) {
			found, err := filepath.Glob(filepath.Join(repositoryRoot, strings.TrimSuffix(name, "...")))
			if err != nil || len(found) == 0 {
				t.Errorf("%s names the path %s, which does not exist", page.path, name)
			}
		}
		for line := range strings.Lines(text) {
			inPackage := strings.Join(captures(`go test.* (\./[a-z/]+ )`, line), "") // empty if the line names none
			for _, name := range captures(`(?:^Test|-run |-bench )([A-Z][a-z]\w+)`, line) {
				matches := func(test string) bool { return strings.HasPrefix(test, inPackage) && strings.Contains(test, name) }
				if !slices.ContainsFunc(tests, matches) {
					t.Errorf("%s names the test or benchmark %s%s, which does not exist", page.path, inPackage, name)
				}
			}
		}
	}
}

// foreignFlags are those of other programs that a page names, with no command before them.
var foreignFlags = map[string]string{
	"docs/bench.md":       "llama ik work prompt tokens rounds warmups perplexity cap caps flags", // bench/compare.py
	"docs/deploy.md":      "scale",                                                                // docker compose
	"docs/gpu-build.md":   "gpus no-driver old-libc",                                              // docker
	"docs/tracing.md":     "enable-feature",                                                       // prometheus
	"docs/gpu-testing.md": "no-driver",                                                            // .ci/cuda
}

func namesOf(flags []*pflag.Flag) (names []string) {
	for _, flag := range flags {
		names = append(names, flag.Name)
	}
	return names
}

func TestDocsNameRealCommandsAndFlags(t *testing.T) {
	t.Parallel()
	flags := append(namesOf(flagsBelow(rootCommand(&app{}))), "help")
	// In this page's tables, the first column is about the other program.
	const comparison = "docs/guides/coming-from.md"
	firstColumn := regexp.MustCompile(`(?m)^\|[^|]*`)
	for _, page := range readDocPages(t) {
		prose := page.prose
		if page.path == comparison {
			prose = firstColumn.ReplaceAllString(prose, "")
		}
		for _, span := range captures("`([^`]+)`", prose) {
			known := slices.Concat(flags, strings.Fields(foreignFlags[page.path]))
			if strings.HasPrefix(span, "sluice ") && !strings.HasPrefix(span, "sluice COMMAND") {
				cmd, _, err := findDocCommand(strings.Fields(span)[1:])
				if err != nil {
					t.Errorf("%s: `%s`: %v", page.path, span, err)
					continue
				}
				known = namesOf(append(flagsBelow(cmd), settableFlags(cmd.InheritedFlags())...))
			} else if !strings.HasPrefix(span, "--") {
				continue
			}
			for _, flag := range captures(`--([a-z][a-z-]*)`, span) {
				if !slices.Contains(known, flag) {
					t.Errorf("%s: `%s`: there is no flag --%s", page.path, span, flag)
				}
			}
		}
	}
}

func findDocCommand(args []string) (cmd *cobra.Command, rest []string, err error) {
	cmd, rest, err = rootCommand(&app{}).Find(args)
	if err == nil && cmd.HasSubCommands() && len(rest) > 0 {
		err = fmt.Errorf("%s has no subcommand %s", cmd.Name(), rest[0])
	}
	return cmd, rest, err
}

// TestDocsBlocksParse fails on a fence that it does not know, so that no block goes unchecked by accident.
func TestDocsBlocksParse(t *testing.T) {
	t.Parallel()
	parsers := map[string]func(t *testing.T, text string) error{
		"sh":                parseDocShell,
		"sh client":         parseDocShell, // and agents_test.go runs it
		"json job":          parseDocJob,
		"jsonl jobs":        parseDocJobsFile,
		"jsonl trace":       parseDocTrace,
		"json result":       decodeDocJSON[client.Result],
		"json delta":        decodeDocJSON[client.Delta],
		"json announcement": decodeDocJSON[protocol.Announcement],
		"json frame":        decodeDocJSON[protocol.Frame],
		"json report":       decodeDocJSON[protocol.Report],
		"yaml config":       parseDocConfig,
		"yaml pipeline":     parseDocPipeline,
	}
	for _, page := range readDocPages(t) {
		for _, block := range page.blocks {
			fence := strings.TrimSpace(block.language + " " + block.note)
			if strings.HasPrefix(fence, "sh not-run: ") {
				fence = "sh"
			}
			switch {
			case parsers[fence] != nil:
				if err := parsers[fence](t, block.text); err != nil {
					t.Errorf("%s: %v", block.where, err)
				}
			case fence == "go", fence == "python": // TestDocsGoCompiles and TestDocsPythonCompiles
			case fence == "yaml values": // TestChartTakesTheValuesInTheDocs, in deploy
			case fence == "text", fence == "go sketch" && page.isForContributors(): // marked as not checked
			default:
				t.Errorf("%s: no test checks a block with the fence %q", block.where, fence)
			}
		}
	}
}

// shellCommands splits a script into commands, and those into words without their quotes. It expands nothing.
func shellCommands(script string) (commands [][]string) {
	token := regexp.MustCompile(`#.*|(?:'[^']*'|"[^"]*"|[^\s'"|&;<>])+|[|&;<>\n]`)
	var words []string
	for _, word := range token.FindAllString(strings.ReplaceAll(script, "\\\n", " ")+"\n", -1) {
		switch word[0] {
		case '#':
		case '|', '&', ';', '<', '>', '\n':
			commands = append(commands, words)
			words = nil
		default:
			words = append(words, strings.Trim(word, `'"`))
		}
	}
	return commands
}

// sluiceArgs returns the arguments of a command that starts sluice, directly or through systemd-run.
func sluiceArgs(words []string) (args []string, ok bool) {
	at := slices.IndexFunc(words, func(word string) bool { return word == "sluice" || word == "./sluice" })
	if at < 0 {
		return nil, false
	}
	isProgram := func(word string) bool { return !strings.Contains(word, "=") }
	return words[at+1:], words[0] == "systemd-run" || !slices.ContainsFunc(words[:at], isProgram)
}

func parseDocShell(t *testing.T, script string) error {
	var errs []error
	for _, words := range shellCommands(script) {
		if args, ok := sluiceArgs(words); ok {
			errs = append(errs, parseDocCommand(args))
		}
		sendsJob := slices.Contains(words, "sluice.jobs") || slices.Contains(words, "sluice.queue")
		if sendsJob && words[0] == "nats" {
			errs = append(errs, parseDocJob(t, words[len(words)-1]))
		}
	}
	return errors.Join(errs...)
}

func parseDocCommand(args []string) error {
	cmd, rest, err := findDocCommand(args)
	if err != nil {
		return err
	}
	if err := cmd.ParseFlags(rest); err != nil {
		return err
	}
	return errors.Join(cmd.ValidateArgs(cmd.Flags().Args()), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
}

func parseDocJob(_ *testing.T, text string) error {
	_, err := parse.Job([]byte(text))
	return err
}

func parseDocJobsFile(t *testing.T, text string) error {
	file, err := jobsfile.Open(t.Context(), writeFile(t, "jobs.jsonl", text), jobsfile.Options{})
	if err != nil {
		return err
	}
	defer file.Close()
	for entry, err := range file.Entries() {
		if err != nil || entry.Err != nil {
			return errors.Join(err, entry.Err)
		}
	}
	return nil
}

func parseDocTrace(t *testing.T, text string) error {
	sluice(t, "experts", "simulate", writeFile(t, "trace.jsonl", text)).succeeded(t)
	return nil
}

func decodeDocJSON[T any](_ *testing.T, text string) error {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	return decoder.Decode(new(T))
}

func parseDocConfig(t *testing.T, text string) error {
	serve, _, err := findDocCommand([]string{"serve"})
	check(t, err)
	_, applyErr := applyConfig(serve, text)
	return applyErr
}

func parseDocPipeline(t *testing.T, text string) error {
	_, err := orchestrator.ReadPipeline(writeFile(t, "pipeline.yaml", text))
	return err
}

// TestDocsGoCompiles joins the Go blocks of each page into one program. An overlay places those inside the module.
func TestDocsGoCompiles(t *testing.T) {
	t.Parallel()
	root, err := filepath.Abs(repositoryRoot)
	check(t, err)
	overlay := map[string]string{}
	var packages []string
	for _, page := range readDocPages(t) {
		var program bytes.Buffer
		for _, block := range page.blocks {
			if block.language == "go" && !page.isForContributors() {
				program.WriteString(block.text)
			}
		}
		if program.Len() > 0 {
			folder := "./" + strings.TrimSuffix(page.path, ".md") + "-program"
			overlay[filepath.Join(root, folder, "main.go")] = writeFile(t, "main.go", program.String())
			packages = append(packages, folder)
		}
	}
	listing, err := json.Marshal(map[string]any{"Replace": overlay})
	check(t, err)
	// Listing the export data compiles a package without linking it.
	build := exec.Command("go", "list", "-export", "-overlay", writeFile(t, "overlay.json", string(listing)))
	build.Args = append(build.Args, packages...)
	build.Dir = root
	printed, err := build.CombinedOutput()
	if err != nil || len(packages) == 0 {
		t.Errorf("compiling %v: %v\n%s", packages, err, printed)
	}
}

// TestDocsQuoteTheSource checks the Go blocks for contributors, which show internal code and cannot compile alone.
func TestDocsQuoteTheSource(t *testing.T) {
	t.Parallel()
	withoutSpace := func(text string) string { return strings.Join(strings.Fields(text), "") }
	var source strings.Builder
	for _, name := range repositoryFiles(t, `\.go$`) {
		source.WriteString(withoutSpace(readRepositoryFile(t, name)))
	}
	for _, page := range readDocPages(t) {
		for _, block := range page.blocks {
			isQuote := page.isForContributors() && block.language == "go" && block.note == ""
			if isQuote && !strings.Contains(source.String(), withoutSpace(block.text)) {
				t.Errorf("%s: no source file has this code", block.where)
			}
		}
	}
}
