def proves_a_regression(project, subject="test_cart.py::test_total"):
    """Break `cart.total`, and see that replay names that action."""
    project.wait()
    action = project.replace("cart.py", "sum(", "max(")
    judged = {
        f["subject"]: (f["verdict"], [cause["action"] for cause in f["causes"]])
        for f in project.findings()
    }
    assert judged.get(subject) == ("confirmed", [action]), (judged, project.wait())
    return True
