package main

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice/sluice/cmd/sluice/internal/modelcache"
	"github.com/sluice/sluice/internal/checkpoint/hub"
	"github.com/sluice/sluice/internal/engine/experts/simulate"
	"github.com/sluice/sluice/internal/engine/moe"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/kernels"
)

// prepareCompletion tells the shell what each flag and argument below cmd takes. That follows from what --help calls
// it, so a new flag or command needs no entry here unless it takes a new kind of value.
func prepareCompletion(cmd *cobra.Command) {
	if words := strings.Fields(cmd.Use); len(words) > 1 && cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = argumentCompletion(strings.Trim(words[1], "[]"))
	}
	for _, flag := range settableFlags(cmd.LocalFlags()) {
		if complete := flagCompletion(flag); complete != nil {
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, complete) // the flag exists, and has none yet
		}
		flag.Value = forgiving(flag.Value)
	}
	for _, child := range cmd.Commands() {
		prepareCompletion(child)
	}
}

// flagCompletion is nil for a value such as a number, for which the shell offers nothing.
func flagCompletion(flag *pflag.Flag) cobra.CompletionFunc {
	var own hints
	if value, ok := flag.Value.(interface{ hinted() hints }); ok {
		own = value.hinted()
	}
	switch kind, _ := pflag.UnquoteUsage(flag); kind {
	case "file":
		return wordsOrFiles(own.words, own.extensions...)
	case "picture":
		return wordsOrFiles(nil, "png", "jpg", "jpeg", "webp", "gif")
	case "folder":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	case "model":
		return completeModel
	case "stage":
		return oneOf(node.AllStages()...)
	case "stages":
		return someOf(node.AllStages()...)
	case "backends":
		return someOf(moe.Names()...)
	case "policies":
		return someOf(simulate.DefaultConfig().Policies...)
	case "level":
		return oneOf(reasoningEfforts...)
	case "set": // of instructions
		var names []string
		for _, isa := range kernels.Supported() {
			names = append(names, string(isa))
		}
		return oneOf(names...)
	case "charset":
		return oneOf("utf-8", "utf-16le", "utf-16be", "windows-1252", "windows-1251", "latin1", "shift_jis", "euc-kr", "gb18030", "big5")
	default:
		if strings.Contains(kind, "|") {
			return oneOf(strings.Split(kind, "|")...)
		}
	}
	if own.words != nil {
		return oneOf(own.words...)
	}
	return nil
}

func argumentCompletion(kind string) cobra.CompletionFunc {
	var complete cobra.CompletionFunc
	switch kind {
	case "NAME...":
		return completeStored
	case "MODEL":
		complete = completeModel
	case "FILE", "JOBS", "TRACE":
		complete = wordsOrFiles(nil)
	default:
		return nil
	}
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, args, typed)
	}
}

func startingWith(typed string, words []string) []string {
	return slices.DeleteFunc(slices.Clone(words), func(word string) bool { return !strings.HasPrefix(word, typed) })
}

func oneOf(words ...string) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return startingWith(typed, words), cobra.ShellCompDirectiveNoFileComp
	}
}

// someOf completes the last of several words between commas.
func someOf(words ...string) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, typed string) (lists []string, _ cobra.ShellCompDirective) {
		earlier := typed[:strings.LastIndex(typed, ",")+1]
		for _, word := range words {
			if !slices.Contains(strings.Split(earlier, ","), word) {
				lists = append(lists, earlier+word)
			}
		}
		return startingWith(typed, lists), cobra.ShellCompDirectiveNoFileComp
	}
}

// wordsOrFiles offers files, unless what is typed fits a word. A shell cannot offer both at once.
func wordsOrFiles(words []string, extensions ...string) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		switch fitting := startingWith(typed, words); {
		case len(fitting) > 0:
			return fitting, cobra.ShellCompDirectiveNoFileComp
		case extensions != nil:
			return extensions, cobra.ShellCompDirectiveFilterFileExt
		}
		return nil, cobra.ShellCompDirectiveDefault
	}
}

// completeModel takes any file, since Ollama's have no extension.
func completeModel(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	name := typed[:strings.Index(typed, "=")+1] // of NAME=MODEL
	var words []string
	for _, model := range modelcache.Runnable(cacheDirOf(cmd), hub.FromEnvironment()) {
		if !filepath.IsAbs(model) || typed == "" { // or a folder that was converted would hide its neighbours
			words = append(words, name+model)
		}
	}
	return wordsOrFiles(words)(cmd, args, typed)
}

func completeStored(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	var names []string
	if cache, err := modelcache.Read(cacheDirOf(cmd), hub.FromEnvironment()); err == nil {
		names = slices.DeleteFunc(cache.Names(), func(name string) bool { return slices.Contains(args, name) })
	}
	return wordsOrFiles(names, "gguf")(cmd, args, typed)
}

// cacheDirOf returns --cache-dir as the command would see it.
func cacheDirOf(cmd *cobra.Command) string {
	_, _ = applySettings(cmd) // completion has nowhere to complain
	dir, _ := expandHome(cmd.Flag("cache-dir").Value.String())
	return dir
}

// forgiving returns a value that refuses nothing. To complete a line, cobra sets its flags twice, which some would refuse.
func forgiving(value pflag.Value) pflag.Value {
	if list, ok := value.(pflag.SliceValue); ok {
		return struct {
			forgivingValue
			pflag.SliceValue
		}{forgivingValue{value}, list}
	}
	return forgivingValue{value}
}

type forgivingValue struct{ pflag.Value }

func (v forgivingValue) Set(text string) error {
	_ = v.Value.Set(text) // the command reports it, when it runs
	return nil
}
