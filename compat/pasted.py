"""Finds the call in R code that was pasted from a script or a console, and reads its arguments."""

import re

from compat import r

_FIND = """
    statements <- as.list(parse(text = text))
    head_of <- function(e) if (is.call(e)) sub(".*::", "", deparse1(e[[1]])) else ""
    find <- function(e) {
        if (head_of(e) %in% known) return(e)
        if (is.call(e)) for (part in Filter(is.call, as.list(e))) if (!is.null(found <- find(part))) return(found)
    }
    at <- Position(function(e) !is.null(find(e)), statements)
    if (is.na(at)) stop("there is no call of ", paste(known, collapse = ", "))
    call <- find(statements[[at]])
    name <- head_of(call)
"""
_ARGUMENTS = """
    given <- as.list(match.call(getExportedValue(package, name), call))[-1]
    table <- c(given[["data"]], given[["dataMr"]])
    table <- if (length(table) && is.name(table[[1]])) as.character(table[[1]])
    given[ignored] <- NULL

    # Earlier assignments run only if the call needs them, so a read.csv() of another machine's file does not.
    scope <- new.env(parent = globalenv())
    seed <- NULL
    for (e in statements[seq_len(at - 1)]) {
        if (head_of(e) == "set.seed") seed <- eval(e[[2]], scope)
        if (head_of(e) %in% c("<-", "=") && is.name(e[[2]])) {
            earlier <- scope
            scope <- new.env(parent = earlier)
            do.call(delayedAssign, list(as.character(e[[2]]), e[[3]], earlier, scope))
        }
    }
    for (each in table) assign(each, d, scope)

    as_code <- function(e) {
        if (head_of(e) == "$" && identical(as.character(e[[2]]), table)) return(as.name(as.character(e[[3]])))
        if (is.name(e) && !as.character(e) %in% c("", names(d)) && exists(as.character(e), scope)) {
            if (is.atomic(value <- get(as.character(e), scope))) return(value)
        }
        if (is.call(e)) for (i in seq_along(e)[-1]) if (!is.null(e[[i]])) e[[i]] <- as_code(e[[i]])
        e
    }
    code <- names(given) %in% c("subset", "weights") & !vapply(given, is.null, TRUE)
    given[code] <- lapply(given[code], function(e) deparse1(as_code(e), backtick = TRUE))
    given[!code] <- lapply(given[!code], eval, scope)
    if (is.null(given$formula)) stop("the call has no formula")
    given$formula <- deparse1(as_code(as.formula(given$formula)))
    if (is.function(given$family)) given$family <- given$family()
    if (inherits(given$family, "family")) {
        if (given$family$link != get(given$family$family)()$link) stop("the harness takes a family's default link only")
        given$family <- given$family$family
    }
    list(given = given, logical = as.character(names(Filter(is.logical, given))), seed = seed)
"""
# The data is passed apart and already read, and ssppy has no choice of na.action.
_IGNORED = ["data", "dataMr", "fileMr", "sep", "dec", "header", "naStrings", "colNames", "naAction", "na.action"]


def read_call(text, data, packages):
    """The name of the first function of `packages` that `text` calls, its arguments by R's names, and any seed."""
    if reason := r.why_not():
        raise RuntimeError(f"The call cannot be run: {reason}.")
    if text.lstrip().startswith(">"):  # a console's lines start with a prompt, and its output does not
        text = "\n".join(re.findall(r"^\s*[>+] ?(.*)", text, re.MULTILINE))
    (name,) = _run(f"{_FIND} name", text=text, known=list(packages))
    if reason := r.why_not(packages[name]):
        raise RuntimeError(f"The call cannot be run: {reason}.")
    found = _run(_FIND + _ARGUMENTS, text=text, known=list(packages), package=packages[name], ignored=_IGNORED, d=data)
    given = {key: _unboxed(value) for key, value in found["given"].items() if value is not None}
    given |= {key: bool(given[key]) for key in found["logical"]}
    return name, given, found["seed"] and int(found["seed"][0])


def _run(code, **values):
    from rpy2.rinterface_lib.embedded import RRuntimeError

    try:
        return r.run(code, **values)
    except RRuntimeError as error:
        raise ValueError(f"Cannot check this code: {' '.join(str(error).split(' : ', 1)[-1].split())}") from None


def _unboxed(value):
    """R has no scalars, so each comes as a list of one."""
    if isinstance(value, dict):
        return {key: _unboxed(each) for key, each in value.items()}
    return value[0] if value and len(value) == 1 else value
