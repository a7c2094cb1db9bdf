package advice

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/metrics"
)

// The built-in stages.
const (
	prefill     = "prefill"
	decode      = "decode"
	postprocess = "postprocess"
	encode      = "encode"
)

func isBuiltIn(stage string) bool {
	return slices.Contains([]string{prefill, decode, postprocess, encode}, stage)
}

// What a command joins without --nats and --prefix.
const defaultURL, defaultPrefix = "nats://127.0.0.1:4222", "sluice"

const mib = 1 << 20

// worker is a replica that has announced its setup.
type worker struct {
	name   string // in a sentence
	row    *metrics.Worker
	engine *metrics.Engine
	*metrics.Setup
}

// worker returns nil for a replica that is gone, or runs no model.
func (p *Pipeline) worker(replica string) *worker {
	for i := range p.Workers {
		if row := &p.Workers[i]; row.Replica == replica && row.Engine != nil && row.Engine.Setup != nil {
			return &worker{p.nameOf(row), row, row.Engine, row.Engine.Setup}
		}
	}
	return nil
}

// nameOf names a replica's process, since flags are for that.
func (p *Pipeline) nameOf(row *metrics.Worker) string {
	switch {
	case p.URL == "":
		return "this process"
	case row.Engine != nil && row.Engine.Share != nil:
		return strings.TrimSuffix(row.Replica, "/"+row.Model)
	}
	return row.Replica
}

// withParts returns a replica, and the other parts of the split model that it leads.
func (p *Pipeline) withParts(replica string) (workers []*worker) {
	for _, row := range p.Workers {
		if row.Engine != nil && row.Engine.Setup != nil && (row.Replica == replica || row.Leader == replica && replica != "") {
			workers = append(workers, p.worker(row.Replica))
		}
	}
	return workers
}

// budgetFor returns the memory that has extraBytes more for the model, with no loss to the expert cache. A larger budget gives up
// to a quarter of its growth to requests and scratch, or a third with pictures.
func (w *worker) budgetFor(extraBytes int64) int64 {
	if extraBytes <= w.SpareBytes {
		return w.MemoryBytes - w.SpareBytes + extraBytes
	}
	missingBytes := extraBytes - w.SpareBytes + w.GrowthBytes
	if w.TakesImages {
		return roundUp(w.MemoryBytes + missingBytes*3/2)
	}
	return roundUp(w.MemoryBytes + missingBytes*4/3)
}

func roundUp(bytes int64) int64 { return round.Up(bytes, mib) }

func (w *worker) canHold(budgetBytes int64) bool {
	return budgetBytes <= cmp.Or(w.MostMemoryBytes, w.MemoryBytes)
}

// memoryFlag is empty if the worker's budget is enough.
func (w *worker) memoryFlag(budgetBytes int64) string {
	if budgetBytes <= w.MemoryBytes {
		return ""
	}
	return "--memory " + sizeValue(budgetBytes)
}

// withRoom completes a flag that takes extraBytes. If the host has no more memory, they come out of the expert cache. It returns
// false if the worker would not start.
func (w *worker) withRoom(flag string, extraBytes int64) (flags string, fits bool) {
	if extraBytes <= min(w.SlackBytes, w.MemoryBytes/100) {
		return flag, true // the expert cache will not miss so little
	}
	if budgetBytes := w.budgetFor(extraBytes); w.canHold(budgetBytes) {
		return sentences(flag, w.memoryFlag(budgetBytes)), true
	}
	return flag, extraBytes <= w.SlackBytes
}

// hostIsFull is the finding for a budget that the host cannot hold.
func (w *worker) hostIsFull() string {
	return fmt.Sprintf("The machine is the limit: %s has %s of memory, and too little more is free.", w.name, size(w.MemoryBytes))
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(0, bytes))) }

func sizeValue(bytes int64) string { return fmt.Sprintf("%dMiB", roundUp(bytes)/mib) }

// give words a change of flags.
func (p *Pipeline) give(w *worker, flags string) string {
	if p.URL == "" {
		return "Add `" + flags + "`."
	}
	return fmt.Sprintf("Restart %s with `%s`.", w.name, flags)
}

// giveMemory is give for flags that `sluice resize` takes too.
func (p *Pipeline) giveMemory(w *worker, flags string) string {
	if p.URL == "" {
		return p.give(w, flags)
	}
	command := sentences("sluice resize", quote(w.name), flags, p.addressFlags())
	return fmt.Sprintf("Give %s more memory now: `%s`. To keep that, start %[1]s with `%[3]s`.", w.name, command, flags)
}

func (p *Pipeline) addressFlags() string {
	var server, prefix string
	if p.URL != "" && p.URL != defaultURL {
		server = "--nats " + quote(p.URL)
	}
	if p.Prefix != "" && p.Prefix != defaultPrefix {
		prefix = "--prefix " + quote(p.Prefix)
	}
	return sentences(server, prefix)
}

// reachFromAfar warns of a NATS address that only this host can use.
func (p *Pipeline) reachFromAfar() string {
	if parsed, err := url.Parse(p.URL); err == nil {
		if ip := net.ParseIP(parsed.Hostname()); ip.IsLoopback() || ip.IsUnspecified() || parsed.Hostname() == "localhost" {
			return "Open NATS to that machine first, and give this host's address in --nats."
		}
	}
	return ""
}

// modelFlag names a model to any command. It is a placeholder if no worker has told its flags.
func modelFlag(m metrics.ModelFlags) string {
	model := cmp.Or(m.Model, "MODEL")
	if m.Name != "" {
		model = m.Name + "=" + model
	}
	return sentences("--model "+quote(model), flagIfSet("--quant", m.Quant))
}

func flagIfSet(name, value string) string {
	if value == "" {
		return ""
	}
	return name + " " + quote(value)
}

// whereToRun goes before a command that names a model, and says what that leaves out.
func whereToRun(m metrics.ModelFlags) (clauses string) {
	switch {
	case m.Model == "":
		clauses = ", with your model in place of MODEL"
	case m.ChatTemplate != "":
		clauses = ", in the folder of these files"
	case m.IsFile:
		clauses = ", in the model's folder"
	}
	if m.CacheDir == metrics.HiddenDir {
		clauses += ", with its --cache-dir in place of " + metrics.HiddenDir
	}
	return clauses
}

var (
	plainWord = regexp.MustCompile(`^[\w./:][\w./:=,@+-]*$`)
	// A backquote would end the command in a sentence, and a control character could hide a part of it.
	unprintable = regexp.MustCompile("[`\\pC]")
)

func printable(text string) string { return unprintable.ReplaceAllString(text, "?") }

// quote makes one word for a shell of a text that a worker chose.
func quote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(printable(word), "'", `'\''`) + "'"
}
