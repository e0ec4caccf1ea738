// The prelude has declared what this header does.
