package callform

import "strings"

// Call is a call to be written. QuotedName and Arguments are JSON.
type Call struct{ Name, QuotedName, Arguments string }

// Write returns calls with their markers. Where the arguments would not be JSON it writes objects, which every reader takes.
func (f *Form) Write(calls ...Call) string {
	written := make([]string, len(calls))
	for i, call := range calls {
		switch {
		case f.ArgumentsKey != "" || f.Tags != nil || f.Gemma:
			written[i] = `{"name": ` + call.QuotedName + `, "arguments": ` + call.Arguments + `}`
		case f.ID == Numbered:
			written[i] = f.BeforeName + NumberedID(call.Name, i) + f.AfterName + call.Arguments + f.End
		default:
			written[i] = f.BeforeName + call.Name + f.AfterName + call.Arguments + f.End
		}
	}
	opening, closing := f.Opens[0]+f.Gap, f.Gap+f.Close
	switch f.Grouping {
	case Array:
		return opening + "[" + strings.Join(written, ", ") + "]" + closing
	case Section:
		return opening + strings.Join(written, f.Between) + closing
	}
	return opening + strings.Join(written, closing+f.Gap+opening) + closing
}
