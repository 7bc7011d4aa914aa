// Prints what go/importer reads from export data, as one line of JSON for each PATH=ARCHIVE argument.
package main

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"go/constant"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"strings"
)

type describer struct {
	files *token.FileSet
	home  *types.Package
	facts []string
}

func (d *describer) note(what string, object types.Object, text string) {
	at := d.files.Position(object.Pos())
	d.facts = append(d.facts, fmt.Sprintf("%s %s %s:%d %s", what, object.Name(), at.Filename, at.Line, text))
}

func (d *describer) spell(t types.Type) string { return types.TypeString(t, types.RelativeTo(d.home)) }

func (d *describer) typeParams(list *types.TypeParamList) {
	for i := 0; i < list.Len(); i++ {
		d.note("typeparam", list.At(i).Obj(), d.spell(list.At(i).Constraint()))
	}
}

func (d *describer) function(what string, function *types.Func) {
	s := function.Type().(*types.Signature)
	d.note(what, function, d.spell(types.NewSignatureType(nil, nil, nil, s.Params(), s.Results(), s.Variadic())))
	d.typeParams(s.TypeParams())
	for _, list := range []*types.Tuple{s.Params(), s.Results()} {
		for i := 0; i < list.Len(); i++ {
			d.note("param", list.At(i), d.spell(list.At(i).Type()))
		}
	}
}

func (d *describer) declaredType(object *types.TypeName) {
	if alias, ok := object.Type().(interface{ Rhs() types.Type }); ok {
		d.note("alias", object, d.spell(alias.Rhs()))
		if generic, ok := alias.(interface{ TypeParams() *types.TypeParamList }); ok {
			d.typeParams(generic.TypeParams())
		}
		return
	} else if object.IsAlias() {
		d.note("alias", object, d.spell(object.Type()))
		return
	}
	named := object.Type().(*types.Named)
	// Go 1.27's importer no longer tells `type T any` from `type T interface{}`.
	if underlying := d.spell(named.Underlying()); underlying == "interface{}" {
		d.note("type", object, "any")
	} else {
		d.note("type", object, underlying)
	}
	d.typeParams(named.TypeParams())
	if fields, ok := named.Underlying().(*types.Struct); ok {
		for i := 0; i < fields.NumFields(); i++ {
			d.note("field", fields.Field(i), fields.Field(i).Pkg().Path())
		}
	}
	for i := 0; i < named.NumMethods(); i++ {
		d.function("method", named.Method(i))
		receiver := named.Method(i).Type().(*types.Signature).Recv()
		d.note("receiver", receiver, d.spell(receiver.Type()))
	}
}

func (d *describer) describe(object types.Object) []string {
	d.facts = nil
	switch object := object.(type) {
	case *types.Const:
		value := object.Val().ExactString()
		if object.Val().Kind() == constant.String {
			value = hex.EncodeToString([]byte(constant.StringVal(object.Val())))
		}
		d.note("const", object, d.spell(object.Type())+" = "+value)
	case *types.Var:
		d.note("var", object, d.spell(object.Type()))
	case *types.Func:
		d.function("func", object)
	case *types.TypeName:
		d.declaredType(object)
	}
	return d.facts
}

func main() {
	for _, argument := range os.Args[1:] {
		path, archive, _ := strings.Cut(argument, "=")
		d := describer{files: token.NewFileSet()}
		open := func(string) (io.ReadCloser, error) { return os.Open(archive) }
		var err error
		if d.home, err = importer.ForCompiler(d.files, "gc", open).Import(path); err != nil {
			panic(err)
		}
		facts := map[string][]string{}
		for _, p := range append(d.home.Imports(), d.home) {
			for _, name := range p.Scope().Names() {
				if p != types.Unsafe {
					facts[p.Path()+" "+name] = d.describe(p.Scope().Lookup(name))
				}
			}
		}
		json.NewEncoder(os.Stdout).Encode(facts)
	}
}
