package modelcache

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/hub"
	"github.com/sluice/sluice/internal/engine/experts/store"
	"github.com/sluice/sluice/internal/host/progress"
)

// Verify reads all of the models' weights and packs, and writes a line for each as it goes. It fails if any is damaged.
func (c *Cache) Verify(ctx context.Context, models []Model, out io.Writer, reporter progress.Reporter) error {
	var good, unchecked, damaged int
	for _, m := range models {
		for _, e := range m.shown() {
			if e.Kind == Profile || e.Kind == Partial || e.Kind == KV {
				continue
			}
			flaws, hasChecksums := c.verify(ctx, e, reporter)
			if ctx.Err() != nil {
				return ctx.Err()
			}
			status, detail := "ok", ""
			switch {
			case flaws != nil:
				damaged++
				status, detail = "DAMAGED", "  "+strings.Join(flaws, "\n  ")+"\n  "+m.remedy(e)+"\n"
			case !hasChecksums && (e.Kind == OwnFile || e.isDownload):
				unchecked++
				status, detail = "unchecked", "  It has no checksums, so damage would go unnoticed.\n"
			case !hasChecksums:
				unchecked++
				status, detail = "unchecked", "  It has no checksums, so damage would go unnoticed. "+m.remedy(e)+"\n"
			default:
				good++
			}
			if _, err := fmt.Fprintf(out, "%-9s  %s: %s, %s\n%s", status, printable(m.Name), m.label(e), size(e.Bytes), detail); err != nil {
				return err
			}
		}
	}
	counts := fmt.Sprintf("%d ok, %d without checksums, %d damaged", good, unchecked, damaged)
	if damaged > 0 {
		return fmt.Errorf("found damage: %s", counts)
	}
	_, err := fmt.Fprintln(out, counts)
	return err
}

// verify returns what is wrong with each of an entry's files, and whether all of them have checksums.
func (c *Cache) verify(ctx context.Context, e Entry, reporter progress.Reporter) (flaws []string, hasChecksums bool) {
	client := *c.hub
	client.Progress = reporter
	hasChecksums = true
	for _, path := range e.Paths {
		var isChecked bool
		var err error
		switch {
		case e.isDownload:
			isChecked, err = hub.CanVerify(path), client.Verify(ctx, path)
		case e.Kind == Part:
			isChecked, err = true, verifyPartial(ctx, path, reporter)
		case e.Kind == Pack:
			task := reporter.Bytes("checking "+filepath.Base(path), e.Bytes)
			isChecked, err = store.VerifyPack(ctx, path, task.Set)
			task.End()
		default:
			isChecked, err = checkpoint.VerifyGGUF(ctx, path, reporter)
		}
		hasChecksums = hasChecksums && isChecked
		if err != nil {
			flaw, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), path+": "), "; ") // a remedy follows that does not know the model
			flaws = append(flaws, printable(path+": "+flaw))
		}
	}
	return flaws, hasChecksums
}

// remedy says how to get the entry's files anew.
func (m Model) remedy(e Entry) string {
	if m.whole != nil {
		return m.whole.remedy(e)
	}
	model := shellWord(m.Name)
	if !isModelName(m.Name) {
		model = "PATH/TO/" + model
	}
	if e.Quant != "" {
		model += " --quant " + e.Quant
	}
	switch {
	case m.isOrphan:
		return "To delete it: sluice models rm " + m.Name + " --only pack"
	case e.Kind == Pack && slices.ContainsFunc(e.Paths, func(path string) bool { return strings.HasPrefix(filepath.Base(path), "experts-") }):
		return "To make it again, with the layers that are in its name, if any: sluice experts pack " + model + " --layers RANGE"
	case e.Kind == Pack:
		return "To make it again: sluice experts pack " + model
	case e.Kind == Part:
		return "To mend it, with the layers that this machine serves: sluice pull " + model + " --layers RANGE"
	case e.isDownload:
		return "To fetch it again: sluice pull " + model
	case e.Kind == OwnFile:
		return "Fetch or convert it again from where it came."
	case e.Kind == Conversion && m.hasOtherRevision(e): // pull makes only the latest
		return "To delete it: sluice models rm " + shellWord(e.Paths[0]) + "\n  To make the latest revision: sluice pull " + model
	}
	return "To make it again: sluice pull " + model
}

func shellWord(word string) string {
	if strings.ContainsAny(word, " \t\n'\"$`&|;<>()*?[]{}!#~") {
		return printable("'" + strings.ReplaceAll(word, "'", `'\''`) + "'")
	}
	return printable(word)
}
